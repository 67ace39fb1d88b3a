"""`target drain`, `target resume` and `target resize`."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NoReturn, TypeVar

import click

from rdmaconsole.cli.commands.target import target
from rdmaconsole.cli.options import Command, Options, dry_run_option, fleet_options, force_option

if TYPE_CHECKING:
    from rdmaconsole.change.survey import MaintenancePlan
    from rdmaconsole.fleet import Fleet
    from rdmaconsole.model.plan import Step
    from rdmaconsole.model.report import Report

P = TypeVar("P", bound="MaintenancePlan")


def _port_options(command: Command) -> Command:
    for option in (
        click.option("-t", "--transport", type=click.Choice(["rdma"], case_sensitive=False), expose_value=False),
        click.option("-s", "--trsvcid", default="4420", metavar="PORT", help="4420 by default."),
        click.option("-a", "--traddr", required=True, metavar="IP", help="The port's address."),
    ):
        command = option(command)
    return command


def _maintain(
    options: Options,
    plan: Callable[["Fleet"], Awaitable[P]],
    carry_out: Callable[..., Awaitable["Report[Step]"]],
    *,
    force: bool,
    dry_run: bool,
    interrupted: str,
    question: str | None = None,
) -> NoReturn:
    from rdmaconsole.change.execute import require_changes
    from rdmaconsole.cli import changes, output
    from rdmaconsole.cli.session import run

    async def work(fleet: "Fleet") -> "Report[Step]":
        if not dry_run:
            require_changes(fleet)
        planned = await plan(fleet)
        if dry_run:
            return planned.report
        if question and planned.steps and not options.yes and not planned.refusals(force):
            changes.show_plans(planned.plans)
            output.print_remarks(planned.report)
            await changes.confirm(question, yes=False)
        return await changes.with_interrupt_notice(carry_out(fleet, planned, force=force), interrupted)

    run(options, work, changes.print_steps, changes.NOTHING_TO_DO)


@target.command()
@_port_options
@force_option
@dry_run_option
@fleet_options
def drain(options: Options, traddr: str, trsvcid: str, force: bool, dry_run: bool) -> None:
    """Take a port out of service, once its I/O has moved to other paths.

    Name the target and every initiator on the port in -H: each must be seen to have another usable path.
    """
    from rdmaconsole.change import drain as core

    port = core.asked_port(traddr, trsvcid)
    _maintain(
        options,
        lambda fleet: core.plan_drain(fleet, traddr, trsvcid),
        core.drain,
        force=force,
        dry_run=dry_run,
        interrupted="The port may be drained in part. The same command completes that, and `target resume` undoes it.",
        question=f"Drain the port at {port.endpoint}?",
    )


@target.command()
@_port_options
@click.option("--force", is_flag=True, help="Forget the subsystems and paths that cannot be restored now.")
@dry_run_option
@fleet_options
def resume(options: Options, traddr: str, trsvcid: str, force: bool, dry_run: bool) -> None:
    """Put a drained port back, and reconnect the paths of the initiators in -H."""
    from rdmaconsole.change import resume as core

    _maintain(
        options,
        lambda fleet: core.plan_resume(fleet, traddr, trsvcid, force=force),
        core.resume,
        force=force,
        dry_run=dry_run,
        interrupted="The same command does what is left.",
    )


@target.command()
@click.option("-n", "--nqn", required=True, metavar="NQN", help="The subsystem.")
@click.option("--force", is_flag=True, help="Go on although a device has shrunk.")
@dry_run_option
@fleet_options
def resize(options: Options, nqn: str, force: bool, dry_run: bool) -> None:
    """Pick up grown backing devices, and confirm the new size on the initiators in -H."""
    from rdmaconsole.change import resize as core

    _maintain(
        options,
        lambda fleet: core.plan_resize(fleet, nqn),
        core.resize,
        force=force,
        dry_run=dry_run,
        interrupted="The same command does what is left.",
    )


COMMANDS: list[click.Command] = []
