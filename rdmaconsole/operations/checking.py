"""Checking the hosts of a fleet."""

from collections.abc import Iterable

from rdmaconsole import validate
from rdmaconsole.check import checking as core
from rdmaconsole.check.report import CheckReport, FailOn
from rdmaconsole.diagnose.probes import DEADLINE
from rdmaconsole.errors import InputError
from rdmaconsole.fleet import Fleet
from rdmaconsole.operations.fabrics import File, fabric_for


async def check(
    fleet: Fleet,
    file: File | None = None,
    *,
    probe: bool = False,
    probe_timeout: float = DEADLINE,
    interval: float | None = None,
    ignore: Iterable[str] = (),
    fail_on: FailOn = "error",
) -> CheckReport:
    """Findings for the fleet's hosts and the matrix of their paths, against a fabric file if one is given."""
    validate.seconds(probe_timeout, "probe timeout", 1, 120)
    fabric = None if file is None else fabric_for(fleet, file)
    if fabric and not fabric.roster:
        raise InputError("nvmetcli's JSON names no host and no path; `plan` compares a target with it")
    return await core.check(
        fleet.only(fleet.hosts),
        fabric,
        only=list(fleet.hosts),
        probe=probe,
        interval=interval,
        deadline=probe_timeout,
        ignore=ignore,
        fail_on=fail_on,
    )
