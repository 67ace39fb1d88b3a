"""A change: steps that are shown first and carried out afterwards."""

from typing import Any

from rdmaconsole.model.base import Record
from rdmaconsole.model.secret import Secret

Action = tuple[str | float | Secret | None, ...]
"""The name of one of the agent's actions, then its arguments."""


class Step(Record, frozen=True, kw_only=True):
    """What the user reads. It never holds a secret."""

    host: str
    summary: str
    command: str
    """The equivalent shell command."""
    disruptive: bool = False
    """It can drop connections, which undoing it does not bring back."""
    disturbs: tuple[str, ...] = ()
    """The live use that it would, or might, disturb. Any makes the step need --force."""


class Operation(Record, frozen=True, kw_only=True):
    step: Step
    do: Action
    undo: tuple[Action, ...] = ()


class Expectation(Record, frozen=True, kw_only=True):
    """What a plan was made from. The agent refuses the plan if it reads anything else."""

    root: str
    patterns: tuple[str, ...]
    tree: Any
    after: int = 0
    """How many steps must run before it can be read."""


class Plan(Record, frozen=True, kw_only=True):
    host: str
    operations: tuple[Operation, ...] = ()
    expects: tuple[Expectation, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def steps(self) -> list[Step]:
        return [operation.step for operation in self.operations]

    @property
    def disturbs(self) -> list[str]:
        return list(dict.fromkeys(use for step in self.steps for use in step.disturbs))
