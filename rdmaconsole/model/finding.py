"""A cause, with its evidence and its fix."""

from typing import Literal, get_args

from rdmaconsole.model.base import Record

Severity = Literal["error", "warning", "info"]
Certainty = Literal["confirmed", "likely", "possible"]
SEVERITIES, CERTAINTIES = get_args(Severity), get_args(Certainty)
"""The gravest first, and the surest."""


class Evidence(Record, frozen=True, kw_only=True):
    fact: str
    source: str
    """Where to check the fact: a file, a command, a probe or a line of a log."""
    host: str | None = None


class Finding(Record, frozen=True, kw_only=True):
    host: str | None
    cause: str
    severity: Severity
    certainty: Certainty
    summary: str
    evidence: tuple[Evidence, ...]
    fix: str
    """Text. A command to paste stands on a line of its own, as `HOST# command`."""
    count: int = 1
    """How many repeats were folded into this finding."""


def by_severity(finding: Finding) -> int:
    """A sort key that puts errors first."""
    return SEVERITIES.index(finding.severity)
