"""Running one command against a fleet."""

import asyncio
import re
import socket
import sys
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

import click

from rdmaconsole.cli import PipeClosed, output
from rdmaconsole.cli.login_bar import hide_logins, show_logins
from rdmaconsole.cli.options import Options
from rdmaconsole.errors import InputError
from rdmaconsole.fleet import Fleet
from rdmaconsole.model.report import Note, Report
from rdmaconsole.views import Columns

T = TypeVar("T")
Show = Columns | Callable[[Sequence[Any]], None]


async def prompt(ask: Callable[[], T]) -> T:
    """Wait for the user while the heartbeats go on. The thread is a daemon, so Ctrl-C need not wait for it."""
    answer: Future[T] = Future()

    def wait() -> None:
        answer.set_running_or_notify_cancel()
        try:
            answer.set_result(ask())
        except click.Abort as abort:
            answer.set_exception(abort)

    hide_logins()
    threading.Thread(target=wait, daemon=True).start()
    return await asyncio.wrap_future(answer)


async def _ask_secret(text: str) -> str | None:
    if not sys.stdin.isatty():
        return None
    import termios

    modes = termios.tcgetattr(sys.stdin)
    try:
        return str(await prompt(lambda: click.prompt(text, hide_input=True, err=True)))
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, modes)  # Ctrl-C would leave echo off.


def fleet_of(options: Options, hosts: Sequence[str], *, from_file: bool = True) -> Fleet:
    fleet = Fleet(
        hosts,
        ssh_config=options.ssh_config,
        ssh_command=options.ssh_command,
        python=options.python,
        sudo=options.sudo,
        read_only=options.read_only,
        replay=options.replay,
        plugins=not options.no_plugins,
        ask_secret=_ask_secret,
    )
    show_logins(fleet)
    # `export` with no host writes this machine's name, and reading that file must not need SSH to itself.
    if from_file and not options.ssh_config and (own := fleet.hosts.get(socket.gethostname())):
        own.local = True
    return fleet


def make_fleet(options: Options) -> Fleet:
    if options.inventory:
        from rdmaconsole.fabric.roster import read_roster

        return fleet_of(options, read_roster(options.inventory).select(options.hosts))
    if group := re.search(r"(?:^|[,\s])(@[^,\s]*)", ",".join(options.hosts)):
        raise InputError(f"{group[1]} is a group, which needs --inventory FILE")
    return fleet_of(options, options.hosts, from_file=False)


def finish(options: Options, report: Report[Any], show: Show, empty: str | None = None) -> NoReturn:
    """Print the report and exit with its code. `empty` is said when there is no result and no error."""
    with suppress(PipeClosed):
        if options.json:
            output.print_json(report, show_secrets=options.show_secrets)
        else:
            if isinstance(show, dict):
                output.print_table(report.results, show)
            else:
                show(report.results)
            if empty and not (report.results or report.errors):
                output.echo(empty, err=True)
            output.print_remarks(report)
    raise click.exceptions.Exit(report.exit_code)


def run(
    options: Options, work: Callable[[Fleet], Awaitable[Report[Any]]], show: Show, empty: str | None = None
) -> NoReturn:
    async def session() -> Report[Any]:
        async with make_fleet(options) as fleet:
            report = await work(fleet)
            report.notes += [Note(host=None, message=warning) for warning in fleet.warnings]
            return report

    finish(options, asyncio.run(session()), show, empty)
