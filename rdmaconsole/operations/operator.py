"""Whoever a change is put to before it runs."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from rdmaconsole.change.execute import Stale
from rdmaconsole.model.plan import Plan
from rdmaconsole.model.report import Report

T = TypeVar("T")

FINISHES = (
    "A host that has begun its steps finishes them, or undoes them all, by itself. The same command does what is left."
)


class Operator:
    """A script: it sees nothing and lets every change go on, as --yes does. The command line has one that asks."""

    asks = False

    def show(self, plans: Sequence[Plan]) -> None:
        """Steps that are about to run, or to be asked about."""

    def remark(self, report: Report[T]) -> None:
        """Notes and errors that bear on the next question."""

    def interrupted(self, notice: str) -> None:
        """What becomes of a change whose caller was cancelled."""

    async def confirm(self, question: str) -> None:
        """Raises to stop the change. Called only if `asks` is set."""

    async def offer(self, question: str) -> bool:
        """Whether to do something more than was asked."""
        return False


SCRIPT = Operator()


async def approve(
    operator: Operator, question: str, plans: Sequence[Plan], plan_again: Callable[[], Awaitable[Sequence[Plan]]]
) -> None:
    """Show the plans and ask. People take their time, and a host may have connected since, so plan again."""
    if operator.asks and any(plan.operations for plan in plans):
        operator.show(plans)
        await operator.confirm(question)
        if list(await plan_again()) != list(plans):
            raise Stale("the configuration or its use")


async def to_the_end(operator: Operator, change: Awaitable[T], notice: str = FINISHES) -> T:
    """Cancelling ends the wait and not the change; say so."""
    try:
        return await change
    except asyncio.CancelledError:
        operator.interrupted(notice)
        raise
