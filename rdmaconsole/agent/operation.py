"""What an operation is, and what it is given."""

import os
import select
from typing import Any, Callable, Dict, Iterable, List, TypeVar

from .wire import encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    F = TypeVar("F", bound=Callable[..., Any])

READ = "read"  # Killed at its deadline, or when nobody waits for it.
WATCH = "watch"  # Runs until its lifeline closes, then tidies up.
CHANGE = "change"  # Always runs to its end. Refused when read-only.

ITEM, ANSWER = b"i", b"a"


class Refusal(Exception):
    """An operation cannot go on. The message is for the user."""


def operation(kind: str) -> "Callable[[F], F]":
    """Let the console call this function. Its first argument is a Context."""

    def mark(function: "F") -> "F":
        function.__dict__["kind"] = kind
        return function

    return mark


def ready(to_read: Iterable[int], wait: float, to_write: Iterable[int] = ()) -> List[int]:
    """As `select.select`, which fails past descriptor 1023."""
    poll = select.poll()
    for descriptors, event in ((to_read, select.POLLIN), (to_write, select.POLLOUT)):
        for descriptor in descriptors:
            poll.register(descriptor, event)
    return [descriptor for descriptor, _ in poll.poll(max(0, wait) * 1000)]


def describe(error: BaseException) -> Dict[str, Any]:
    if isinstance(error, OSError) and error.errno:
        return {"error": os.strerror(error.errno), "errno": error.errno}
    if isinstance(error, Refusal):
        return {"error": str(error)}
    return {"error": "{}: {}".format(type(error).__name__, error)}


class Context:
    """An operation's side of its job. `lifeline` turns readable when the console has gone or cancelled."""

    def __init__(self, job: int, name: str, output: int, lifeline: int, read_only: bool) -> None:
        self.job = job
        self.name = name
        self.output = output
        self.lifeline = lifeline
        self.read_only = read_only

    def emit(self, item: object) -> None:
        self._send(ITEM, "item", item)

    def answer(self, answer: Dict[str, Any]) -> None:
        self._send(ANSWER, "answer", answer)

    def cancelled(self, wait: float = 0) -> bool:
        return bool(ready([self.lifeline], wait))

    def _send(self, tag: bytes, key: str, value: object) -> None:
        data = memoryview(tag + encode({"job": self.job, "name": self.name, key: value}))
        try:
            while data:
                data = data[os.write(self.output, data) :]
        except BrokenPipeError:
            pass  # A change goes on with nobody listening.
