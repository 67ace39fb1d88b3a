"""What a check gives back."""

from typing import Literal

from rdmaconsole import views
from rdmaconsole.model.base import Record
from rdmaconsole.model.diagnosis import Status
from rdmaconsole.model.finding import Finding
from rdmaconsole.model.initiator import ConnectOptions
from rdmaconsole.model.report import Report

Origin = Literal["file", "connection", "allowed"]
FailOn = Literal["error", "warning"]


class Cell(Record, frozen=True, kw_only=True):
    """One initiator's path to one subsystem through one target port.

    `diagnose(fleet, cell.options, initiators=[cell.initiator], target=cell.target)` opens it.
    """

    initiator: str
    target: str | None
    """The host at the other end. None for an array, or a host that is not in the fleet."""
    array: str | None = None
    """The fabric file's name for a target that has no SSH."""
    nqn: str
    address: str
    """ip:port"""
    origin: Origin
    """Why this path is expected: the fabric file has it, it is connected, or the subsystem allows the host."""
    state: Status
    cause: str | None = None
    """That of the first finding, if the cell failed."""
    detail: str
    """What proves the path, what breaks it, or what could not be checked."""
    controller: str | None = None
    seconds_left: int | None = None
    """While it reconnects: the least time until the kernel gives up. None if unknown, or if it never does."""
    findings: tuple[Finding, ...] = ()
    """The root cause comes first. A cell that passed can have warnings."""
    options: ConnectOptions


class CheckReport(Report[Finding]):
    matrix: list[Cell] = []
    ignored: list[Finding] = []
    hosts: list[str] = []
    """Those that were to be read. One that could not be is in `errors` too."""
    fail_on: FailOn = "error"

    @property
    def exit_code(self) -> int:
        warned = self.fail_on == "warning" and any(finding.severity == "warning" for finding in self.results)
        return 1 if warned else super().exit_code


MATRIX = views.columns(
    "initiator",
    target=lambda cell: cell.target or cell.array,
    address="address",
    nqn="nqn",
    state=lambda cell: cell.state.replace("-", " "),
    why=lambda cell: cell.cause or cell.detail,
)
