"""What `plan`, `apply` and the exports do, between their flags and the core."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NoReturn

import click

from rdmaconsole.change import rollout
from rdmaconsole.change.execute import require_changes
from rdmaconsole.cli import output
from rdmaconsole.cli.changes import NOTHING_TO_DO, approve, print_steps, with_interrupt_notice
from rdmaconsole.cli.options import Options
from rdmaconsole.cli.session import finish, fleet_of, make_fleet, run
from rdmaconsole.errors import InputError
from rdmaconsole.fabric import applying
from rdmaconsole.fabric.export import export_fabric, export_target, to_yaml
from rdmaconsole.fabric.load import Fabric, load
from rdmaconsole.fabric.persisting import PersistingPlanner
from rdmaconsole.fabric.planning import Planner
from rdmaconsole.fabric.roster import read_roster
from rdmaconsole.fleet import Fleet
from rdmaconsole.model.plan import Plan, Step
from rdmaconsole.model.report import Note, Report


def _session(options: Options, file: str) -> tuple[Fleet, Fabric, list[str] | None]:
    """The fleet, what is wished of it, and the hosts that -H limits the change to."""
    loaded = load(file)
    if not isinstance(loaded, Fabric):
        fleet = make_fleet(options)
        witnesses = read_roster(options.inventory).hosts if options.inventory else ()
        fabric = Fabric(targets=dict.fromkeys(fleet.hosts, loaded), paths={name: [] for name in witnesses})
        return fleet, fabric, list(fleet.hosts)
    assert loaded.roster
    everyone = loaded.roster.select(())
    only = list(make_fleet(options).hosts) if options.inventory else loaded.roster.select(options.hosts)
    if options.hosts and (strangers := [name for name in only if name not in loaded.roster.hosts]):
        raise InputError(f"{file} has no host {strangers[0]}; it has {', '.join(everyone[:20])}")
    return fleet_of(options, everyone), loaded, only if options.hosts else None


def _run(
    options: Options, file: str, how: dict[str, Any], work: Callable[[Fleet, Planner], Awaitable[Report[Step]]]
) -> Report[Step]:
    fleet, fabric, only = _session(options, file)

    async def session() -> Report[Step]:
        async with fleet:
            report = await work(fleet, PersistingPlanner(fleet, fabric, only=only, **how))
            report.notes += [Note(host=None, message=warning) for warning in fleet.warnings]
            return report

    return asyncio.run(session())


def plan(options: Options, file: str, exit_code: bool, **how: Any) -> NoReturn:
    async def work(_: Fleet, planner: Planner) -> Report[Step]:
        return rollout.steps_of((await planner.plan()).report)

    report = _run(options, file, how, work)
    try:
        finish(options, report, print_steps, NOTHING_TO_DO)
    except click.exceptions.Exit:
        if exit_code and report.results:
            raise click.exceptions.Exit(1) from None
        raise


def apply(options: Options, file: str, no_preflight: bool, **how: Any) -> NoReturn:
    async def work(fleet: Fleet, planner: Planner) -> Report[Step]:
        async def plan_again() -> list[Plan]:
            return (await planner.plan()).plans

        require_changes(fleet)
        planned = await planner.plan()
        if not applying.obstacles(planned, how["force"]):
            await approve("Apply?", planned.plans, plan_again, yes=options.yes)
        return await with_interrupt_notice(
            applying.apply(fleet, planned, force=how["force"], preflight=not no_preflight)
        )

    finish(options, _run(options, file, how, work), print_steps, NOTHING_TO_DO)


def export(options: Options) -> NoReturn:
    async def work(fleet: Fleet) -> Report[dict[str, Any]]:
        found = await export_fabric(fleet, show_secrets=options.show_secrets)
        return Report([{"host": None, "fabric": node} for node in found.results], found.errors, found.notes)

    def show(results: Sequence[dict[str, Any]]) -> None:
        for result in results:
            output.echo(to_yaml(result["fabric"]))

    run(options, work, show)


def export_one_target(options: Options) -> NoReturn:
    """The file is bare with --json too; only a failure has the usual document."""

    async def session() -> Report[dict[str, Any]]:
        async with make_fleet(options) as fleet:
            if len(fleet.hosts) != 1:
                raise InputError("nvmetcli's file holds one host's target; name one host, or use `export`")
            return await fleet.each(lambda host: export_target(host, show_secrets=options.show_secrets))

    def show(results: Sequence[dict[str, Any]]) -> None:
        for result in results:
            output.echo(json.dumps(result, indent=2))

    report = asyncio.run(session())
    options.json = options.json and not report.results
    finish(options, report, show)
