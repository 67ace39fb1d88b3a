"""The agent's loop: one JSON message a line, on standard input and output."""

import os
import time
from typing import Any, Dict, List

from .job import Call, Job, signal
from .operation import CHANGE, describe, ready
from .wire import decode, encode

SILENCE_LIMIT = 30.0
TIDY_LIMIT = 10.0
BACKLOG_LIMIT = 1 << 20


class Server:
    def __init__(self, read_only: bool) -> None:
        self.read_only = read_only
        self.jobs: List[Job] = []
        self.incoming = bytearray()
        self.outgoing = bytearray(encode({"hello": True}))
        self.heard = time.monotonic()

    def serve(self) -> None:
        os.chdir("/")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        os.set_blocking(1, False)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        os.environ["PATH"] = os.environ.get("PATH", "") + ":/usr/sbin:/sbin:/usr/bin:/bin"
        try:
            while self._turn():
                pass
        except OSError:
            pass  # The channel broke.
        finally:
            self._wait_for_tidying()

    def _turn(self) -> bool:
        # While the console is behind, the children wait on their pipes and the kernel counts what it drops.
        jobs = self.jobs if len(self.outgoing) < BACKLOG_LIMIT else []
        wake = min([self.heard + SILENCE_LIMIT] + [job.due for job in jobs if job.due])
        stirred = set(ready([0] + [job.output for job in jobs], wake - time.monotonic(), [1] if self.outgoing else []))
        if 1 in stirred:
            del self.outgoing[: os.write(1, self.outgoing[: 1 << 16])]
        for job in jobs:
            if job.output in stirred:
                self.outgoing += job.read()
            elif job.due and job.due <= time.monotonic():
                self.outgoing += job.give_up("no answer within {:g} s".format(job.calls[0].deadline))
        self.jobs = [job for job in self.jobs if job.calls]
        if 0 in stirred:
            return self._receive()
        return time.monotonic() < self.heard + SILENCE_LIMIT

    def _receive(self) -> bool:
        data = os.read(0, 1 << 16)
        self.heard = time.monotonic()
        self.incoming += data
        if b"\n" in data:
            *lines, self.incoming = self.incoming.split(b"\n")
            for line in lines:
                self._handle(decode(bytes(line)))
        return bool(data)

    def _handle(self, message: Dict[str, Any]) -> None:
        if "queries" in message:
            self._begin(message["job"], message["queries"])
        elif "cancel" in message:
            for job in self.jobs:
                if job.number == message["cancel"]:
                    job.cancel()
        else:
            self.outgoing += encode({})

    def _begin(self, number: int, queries: List[Dict[str, Any]]) -> None:
        try:
            self.jobs.append(Job(number, [Call(query, self.read_only) for query in queries]))
        except Exception as error:
            for query in queries:
                self.outgoing += encode({"job": number, "name": query["name"], "answer": describe(error)})

    def _wait_for_tidying(self) -> None:
        """The console takes our exit to mean that the host is clean. A change finishes by itself."""
        for job in self.jobs:
            job.cancel()
        waiting = [job for job in self.jobs if job.calls[0].kind != CHANGE]
        limit = time.monotonic() + TIDY_LIMIT
        while waiting and time.monotonic() < limit:
            stirred = ready([job.output for job in waiting], 0.5)
            for job in waiting:
                if job.output in stirred:
                    job.read()
            waiting = [job for job in waiting if job.calls]
