"""Showing plans, and asking before they run."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import NoReturn

import click

from rdmaconsole.change import rollout
from rdmaconsole.change.execute import Stale, carry_out, require_changes
from rdmaconsole.cli.options import Options
from rdmaconsole.cli.output import echo, styled
from rdmaconsole.cli.session import prompt, run
from rdmaconsole.errors import RdmaconsoleError
from rdmaconsole.fleet import Fleet, Host
from rdmaconsole.model.plan import Plan, Step
from rdmaconsole.model.report import Report

ATTEMPTS = 5
NOTHING_TO_DO = "Nothing to change."
_FINISHES = (
    "A host that has begun its steps finishes them, or undoes them all, by itself. The same command does what is left."
)


def print_steps(steps: Iterable[Step], *, err: bool = False) -> None:
    for step in steps:
        mark, colour = ("!", "yellow") if step.disruptive else ("*", None)
        echo(styled(f"{mark} {step.host}: {step.summary}", colour), err=err)
        echo(styled(f"    {step.command}", dim=True), err=err)
        for use in step.disturbs:
            echo(styled(f"    disturbs: {use}", "red"), err=err)


def show_plans(plans: Sequence[Plan]) -> None:
    print_steps((step for plan in plans for step in plan.steps), err=True)


async def agreed(question: str, *, yes: bool) -> bool:
    return yes or (sys.stdin.isatty() and await prompt(lambda: click.confirm(question, err=True)))


async def confirm(question: str, *, yes: bool) -> None:
    if not await agreed(question, yes=yes):
        why = "you did not agree" if sys.stdin.isatty() else "there is no terminal to ask on, so it needs --yes"
        raise RdmaconsoleError(f"refused: {why}. Nothing was changed")


async def approve(
    question: str, plans: Sequence[Plan], plan_again: Callable[[], Awaitable[Sequence[Plan]]], *, yes: bool
) -> None:
    """Show the plans and ask. People take their time, and a host may have connected since, so plan again."""
    if yes or not any(plan.operations for plan in plans):
        return
    show_plans(plans)
    await confirm(question, yes=False)
    if list(await plan_again()) != list(plans):
        raise Stale("the configuration or its use")


async def with_interrupt_notice(change: Awaitable[Report[Step]], notice: str = _FINISHES) -> Report[Step]:
    """Ctrl-C ends the command and not the change; say so."""
    try:
        return await change
    except asyncio.CancelledError:
        echo(f"Interrupted. {notice}", err=True)
        raise


def change_each(
    options: Options,
    planner: Callable[[Host], Awaitable[Plan]],
    question: str | None = None,
    *,
    force: bool,
    dry_run: bool,
) -> NoReturn:
    """Plan on every host, ask if there is a question, and carry the plans out. The results are the steps."""

    async def plan_one(host: Host) -> Report[Plan]:
        return Report([await planner(host)])

    async def unasked(host: Host) -> Report[Step]:
        """Nobody has seen the plan, so one that another change overtook is simply made again."""
        for attempts_left in reversed(range(ATTEMPTS)):
            plan = await planner(host)
            try:
                await carry_out(host, plan, force=force)
                break
            except Stale:
                if not attempts_left:
                    raise
        return Report.of(host.name, plan.steps, plan.notes)

    async def work(fleet: Fleet) -> Report[Step]:
        async def plan_again() -> list[Plan]:
            return (await fleet.each(plan_one)).results

        if not dry_run:
            require_changes(fleet)
            if not question:
                return await with_interrupt_notice(fleet.each(unasked))
        planned = await fleet.each(plan_one)
        report = rollout.steps_of(planned)
        if dry_run or not question:
            return report
        report.results = []
        if refused := rollout.refusals(planned.results, force):
            report.errors += refused
            return report
        await approve(question, planned.results, plan_again, yes=options.yes)
        report.extend(await with_interrupt_notice(rollout.carry_out_all(fleet, planned.results, force=force)))
        return report

    run(options, work, print_steps, NOTHING_TO_DO)
