"""One request, run in a child process so that nothing in the kernel can block the agent."""

import os
import sys
import time
from typing import Any, Callable, Dict, List, Optional

from .operation import ANSWER, CHANGE, READ, Context, Refusal, describe
from .stuck import Reading
from .wire import encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal as signal
else:
    import _signal as signal  # The same without enums, which are slow to import.


class Call:
    def __init__(self, query: Dict[str, Any], read_only: bool) -> None:
        module, _, function = query["op"].partition(".")
        self.function: Callable[..., Any] = getattr(__import__(module, globals(), level=1), function)
        self.kind: str = self.function.__dict__["kind"]
        self.name: str = query["name"]
        self.args: Dict[str, Any] = query["args"]
        self.deadline: float = query["deadline"]
        self.read_only = read_only

    def run(self, job: int, output: int, lifeline: int) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN if self.kind == CHANGE else lambda *_: sys.exit())
        context = Context(job, self.name, output, lifeline, self.read_only)
        try:
            if self.read_only and self.kind == CHANGE:
                raise Refusal("refused: this session is read-only")
            if self.kind == READ:
                with Reading(self.name, self.args):
                    value = self.function(context, **self.args)
            else:
                value = self.function(context, **self.args)
            context.answer({"value": value})
        except Exception as error:
            context.answer(describe(error))


def keep_only(*descriptors: int) -> None:
    """In a new child: let go of the channel, and of every lock and pipe of others."""
    null = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1, 2):
        os.dup2(null, standard)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor not in descriptors:
            os.closerange(descriptor, descriptor + 1)


class Job:
    """Runs its calls in order. One that overstays is answered for, and a new child takes the rest."""

    def __init__(self, number: int, calls: List[Call]) -> None:
        self.number = number
        self.calls = calls
        self._start()

    def _start(self) -> None:
        ends: List[int] = []
        try:
            ends += os.pipe()
            ends += os.pipe()
            self.pid = os.fork()
        except OSError:  # The host is out of descriptors, processes or memory.
            for end in ends:
                os.close(end)
            raise
        self.output, child_output, child_lifeline, lifeline = ends
        self.lifeline: Optional[int] = lifeline
        self.partial: List[bytes] = []
        self.since = time.monotonic()
        if self.pid == 0:
            try:
                os.setsid()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                keep_only(child_output, child_lifeline)
                for call in self.calls:
                    call.run(self.number, child_output, child_lifeline)
            finally:
                os._exit(0)
        os.close(child_output)
        os.close(child_lifeline)

    @property
    def due(self) -> Optional[float]:
        return self.since + self.calls[0].deadline if self.calls[0].kind == READ else None

    def read(self) -> bytes:
        """The whole messages that the child has written."""
        data = os.read(self.output, 1 << 16)
        if not data:
            return self.give_up("its process on the host ended early")
        self.partial.append(data)
        if b"\n" not in data:
            return b""
        *lines, rest = b"".join(self.partial).split(b"\n")
        self.partial = [rest]
        for line in lines:
            if line.startswith(ANSWER):
                del self.calls[0]
                self.since = time.monotonic()
        if not self.calls:
            self._close()
        return b"".join(line[1:] + b"\n" for line in lines)

    def give_up(self, reason: str) -> bytes:
        failed = [(self.calls.pop(0), {"error": reason})]
        cancelled = self.lifeline is None
        self._kill()
        self._close()
        if self.calls and not cancelled:
            try:
                self._start()
            except OSError as error:
                failed += [(call, describe(error)) for call in self.calls]
                self.calls = []
        else:
            self.calls = []
        return b"".join(encode({"job": self.number, "name": call.name, "answer": answer}) for call, answer in failed)

    def cancel(self) -> None:
        self._cut_lifeline()
        if self.calls[0].kind == READ:
            self._kill()

    def _kill(self) -> None:
        try:  # noqa: SIM105 - contextlib is slow to import
            os.kill(self.pid, signal.SIGKILL)
        except ProcessLookupError:
            pass

    def _cut_lifeline(self) -> None:
        if self.lifeline is not None:
            os.close(self.lifeline)
            self.lifeline = None

    def _close(self) -> None:
        self._cut_lifeline()
        os.close(self.output)
