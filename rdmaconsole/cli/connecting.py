"""What the initiator's commands do, between their flags and the core."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import groupby
from typing import Any

from rdmaconsole.change import connect as core
from rdmaconsole.change.execute import announcing, require_force
from rdmaconsole.change.identity import IdentityMissing
from rdmaconsole.change.multipath import MultipathDisk
from rdmaconsole.cli.changes import agreed, approve, show_plans
from rdmaconsole.cli.options import Options
from rdmaconsole.cli.output import echo, styled
from rdmaconsole.fleet import Fleet, Host
from rdmaconsole.model.address import endpoint
from rdmaconsole.model.initiator import Connection, ConnectOptions
from rdmaconsole.model.plan import Plan
from rdmaconsole.model.report import Report
from rdmaconsole.persist.changes import plan_disconnect
from rdmaconsole.views import size


async def reach_out(
    fleet: Fleet,
    options: Options,
    wanted: ConnectOptions,
    plan: Callable[..., Awaitable[core.ConnectPlan]],
    carry_out: Callable[..., Awaitable[Report[Any]]],
    *,
    target: str | None,
    timeout: float,
    make_identity: bool,
    no_preflight: bool,
) -> Report[Any]:
    """Connect or discover from every host. Questions come between the two rounds, one at a time."""
    initiators = list(fleet.hosts.values())
    other_end = fleet.add(target) if target else None
    nameless: dict[Host, IdentityMissing] = {}

    async def attempt(host: Host, make: bool = make_identity or options.yes) -> Report[Any]:
        try:
            planned = await plan(host, wanted, timeout=timeout, make_identity=make)
        except IdentityMissing as missing:
            nameless[host] = missing
            return Report()
        with announcing(lambda plan: show_plans([plan])):  # Only once the checks have let it through.
            return await carry_out(host, planned, target=other_end, preflight=not no_preflight)

    report = await fleet.each(attempt, initiators)
    for host, missing in nameless.items():
        if await agreed(f"{host.name} has no {missing.files}. Create what is missing?", yes=False):
            report.extend(await fleet.each(lambda host: attempt(host, True), [host]))
        else:
            report.errors.append(missing.as_problem(host.name))
    return report


async def disconnect(
    fleet: Fleet, options: Options, force: bool, *, persist: bool = False, **which: str | None
) -> Report[Connection]:
    async def plan(host: Host) -> Report[core.DisconnectPlan]:
        planned = await plan_disconnect(host, persist=persist, **which)
        require_force(planned.plan, force)
        return Report([planned])

    async def plan_again() -> list[Plan]:
        return [planned.plan for planned in (await fleet.each(plan)).results]

    planning = await fleet.each(plan)
    plans = {planned.plan.host: planned for planned in planning.results}
    show_plans([planned.plan for planned in plans.values() if options.yes])
    await approve("Disconnect?", [planned.plan for planned in plans.values()], plan_again, yes=options.yes)
    hosts = [fleet.hosts[name] for name in plans]
    report = await fleet.each(lambda host: core.disconnect(host, plans[host.name], force=force), hosts)
    report.errors += planning.errors
    return report


def print_multipath(disks: Sequence[MultipathDisk]) -> None:
    for (host, nqn, policy), own in groupby(disks, lambda disk: (disk.host, disk.nqn, disk.iopolicy)):
        echo(styled(f"{host}  {nqn}", bold=True) + styled(f"  I/O policy {policy}" if policy else ""))
        for disk in own:
            name = disk.stable_path or (disk.wwid and f"WWID {disk.wwid}") or ""
            echo(
                styled(f"  {disk.device}  nsid {disk.nsid}  {size(disk.size)}  {name}" if disk.device else "  no disk")
            )
            for path in disk.paths:
                source = f" from {path.host_traddr}" if path.host_traddr else ""
                where = f"{path.transport} {endpoint(path.traddr or '?', path.trsvcid or '?')}{source}"
                line = f"    {path.controller}  {where}  {path.state}  {path.ana_state or ''}".rstrip()
                echo(styled(line, None if path.usable else "yellow"))
