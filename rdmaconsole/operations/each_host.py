"""A change that each host has a plan of its own for."""

from collections.abc import Awaitable, Callable

from rdmaconsole.change import rollout
from rdmaconsole.change.execute import Stale, carry_out, require_changes
from rdmaconsole.fleet import Fleet, Host
from rdmaconsole.model.plan import Plan, Step
from rdmaconsole.model.report import Report
from rdmaconsole.operations.operator import Operator, approve, to_the_end

ATTEMPTS = 5


async def change_each(
    fleet: Fleet,
    planner: Callable[[Host], Awaitable[Plan]],
    question: str | None = None,
    *,
    force: bool,
    dry_run: bool,
    operator: Operator,
) -> Report[Step]:
    """Plan on every host, ask if there is a question, and carry the plans out. The results are the steps."""

    async def plan_one(host: Host) -> Report[Plan]:
        return Report([await planner(host)])

    async def plan_again() -> list[Plan]:
        return (await fleet.each(plan_one)).results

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

    if dry_run:
        return rollout.steps_of(await fleet.each(plan_one))
    require_changes(fleet)
    if not question:
        return await to_the_end(operator, fleet.each(unasked))
    planned = await fleet.each(plan_one)
    report = rollout.steps_of(planned)
    report.results = []
    if refused := rollout.refusals(planned.results, force):
        report.errors += refused
        return report
    await approve(operator, question, planned.results, plan_again)
    report.extend(await to_the_end(operator, rollout.carry_out_all(fleet, planned.results, force=force)))
    return report
