"""Making a recording: every fact at the start, the CM stream, and every fact again."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from pathlib import Path

from msgspec.structs import replace

from rdmaconsole.cm.stream import Stream, until_ended
from rdmaconsole.collect import check_facts
from rdmaconsole.collect.snapshot import PARTS
from rdmaconsole.diagnose import replayable
from rdmaconsole.errors import InputError
from rdmaconsole.fleet import Fleet, Host
from rdmaconsole.model.base import Record
from rdmaconsole.model.event import LOST, NOTE, READY, STREAM_WORDS, WATCHING, Event, Extras
from rdmaconsole.model.report import Note, Report
from rdmaconsole.transport.recording import Recorder


class Recorded(Record, frozen=True, kw_only=True):
    """What a recording holds of one host."""

    host: str
    file: str
    events: int
    lost: int


async def take_facts(host: Host) -> Report[str]:
    """Everything that a replay may ask of this host."""
    snapshot = await host.snapshot(*PARTS)
    await host.ask(*replayable(snapshot), *check_facts.replayable(snapshot))
    return Report.of(host.name, [host.name], (f"no {part} recorded: {why}" for part, why in snapshot.gaps.items()))


class _Tally:
    """What went by, for the report."""

    def __init__(self, on_ready: Callable[[Event], None] | None) -> None:
        self.on_ready = on_ready
        self.events, self.lost = Counter[str | None](), Counter[str | None]()
        self.watched: set[str | None] = set()
        self.notes: list[Note] = []

    def count(self, event: Event) -> None:
        if event.event not in STREAM_WORDS:
            self.events[event.host] += 1
        elif event.event == READY and self.on_ready:
            self.on_ready(event)
        elif event.event == WATCHING:
            self.watched.add(event.host)
        elif event.event == LOST:
            self.lost[event.host] += event.count or 0
        elif event.event == NOTE:
            self.notes.append(Note(host=event.host, message=event.message))


async def record(
    fleet: Fleet,
    path: Path,
    *,
    duration: float | None = None,
    extras: Extras | None = None,
    overwrite: bool = False,
    stop: asyncio.Event | None = None,
    on_ready: Callable[[Event], None] | None = None,
) -> Report[Recorded]:
    """Record for `duration` seconds from when the hosts are watched, or until `stop`. 0 takes the facts alone."""
    if fleet.recording:
        raise InputError("this is a recording already; copy the file instead")
    tally = _Tally(on_ready)
    fleet.recorder = recorder = Recorder(path, list(fleet.hosts), overwrite=overwrite)
    try:
        recorder.mark("begin")
        if duration == 0:
            facts = await fleet.each(take_facts)
        else:
            # Nobody can go back for call chains later, and they cost nothing on the I/O path.
            stream = Stream(fleet, replace(extras or Extras(), call_chains=True))
            facts = await _watch(fleet, stream, until_ended(stream, stop, duration), tally)
        recorder.mark("end")
    finally:
        fleet.recorder = None
        recorder.close()
    results = [
        Recorded(host=name, file=str(path), events=tally.events[name], lost=tally.lost[name]) for name in facts.results
    ]
    return Report(results, facts.errors, tally.notes + facts.notes)


async def _watch(fleet: Fleet, stream: Stream, batches: AsyncGenerator[list[Event]], tally: _Tally) -> Report[str]:
    for host in fleet.hosts.values():
        stream.add(host, first=take_facts)
    async with aclosing(batches):
        async for batch in batches:
            for event in batch:
                tally.count(event)
    last = await fleet.each(take_facts, (host for name, host in fleet.hosts.items() if name not in stream.problems))
    recorded = [name for name in fleet.hosts if name in tally.watched or name in last.results]
    return Report(recorded, [*stream.problems.values(), *last.errors], last.notes)
