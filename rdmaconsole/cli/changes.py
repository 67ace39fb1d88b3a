"""Showing plans on the terminal, and asking before they run."""

import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, NoReturn

import click

from rdmaconsole.cli.options import Options
from rdmaconsole.cli.output import echo, print_remarks, styled
from rdmaconsole.cli.session import prompt, run
from rdmaconsole.errors import RdmaconsoleError
from rdmaconsole.model.plan import Plan, Step
from rdmaconsole.model.report import Report
from rdmaconsole.operations.operator import Operator

NOTHING_TO_DO = "Nothing to change."


def print_steps(steps: Iterable[Step], *, err: bool = False) -> None:
    for step in steps:
        mark, colour = ("!", "yellow") if step.disruptive else ("*", None)
        echo(styled(f"{mark} {step.host}: {step.summary}", colour), err=err)
        echo(styled(f"    {step.command}", dim=True), err=err)
        for use in step.disturbs:
            echo(styled(f"    disturbs: {use}", "red"), err=err)


class Terminal(Operator):
    def __init__(self, options: Options) -> None:
        self.asks = not options.yes

    def show(self, plans: Sequence[Plan]) -> None:
        print_steps((step for plan in plans for step in plan.steps), err=True)

    def remark(self, report: Report[Any]) -> None:
        print_remarks(report)

    def interrupted(self, notice: str) -> None:
        echo(f"Interrupted. {notice}", err=True)

    async def confirm(self, question: str) -> None:
        if not await self.offer(question):
            why = "you did not agree" if sys.stdin.isatty() else "there is no terminal to ask on, so it needs --yes"
            raise RdmaconsoleError(f"refused: {why}. Nothing was changed")

    async def offer(self, question: str) -> bool:
        return sys.stdin.isatty() and await prompt(lambda: click.confirm(question, err=True))


def change(options: Options, operation: Callable[..., Awaitable[Report[Step]]], **arguments: Any) -> NoReturn:
    """Run an operation whose results are its steps."""
    run(options, lambda fleet: operation(fleet, operator=Terminal(options), **arguments), print_steps, NOTHING_TO_DO)
