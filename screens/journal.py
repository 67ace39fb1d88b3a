"""The log of what was done, and the headless commands that repeat it."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field

from rdmaconsole.model.plan import Step

from .text import Level


@dataclass(eq=False)
class Deed:
    what: str
    command: str
    time: float
    level: Level = Level.UNKNOWN
    outcome: str = "running"
    steps: list[Step] = field(default_factory=list)
    """Those that were done."""


def headless(verb: str, hosts: Iterable[str], *arguments: object, session: Iterable[str] = ()) -> str:
    """`hosts` is empty for this machine. `session` holds the options that the console was opened with."""
    names = ",".join(hosts)
    words = ["rdmaconsole", *verb.split(), *(["-H", names] if names else []), *map(str, arguments), *session]
    return shlex.join(words)
