"""The note that a target keeps of its drained ports: what it means, and the steps that change it.

Every snapshot with the part `target` has the note; `QUERIES` adds it to any other.
"""

import time
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from rdmaconsole.change.file_steps import HostFile, replace_file
from rdmaconsole.collect import drains as collect
from rdmaconsole.collect.drains import QUERIES, drains_of, why_unknown
from rdmaconsole.errors import RdmaconsoleError
from rdmaconsole.model.drain import NOTE_FOLDER, NOTE_LIMIT, NOTE_PATH, NOTE_VERSION, Drain
from rdmaconsole.model.plan import Operation, Step
from rdmaconsole.model.snapshot import Snapshot
from rdmaconsole.model.target import Target, TargetPort

__all__ = ["QUERIES", "drains_of", "live_port", "remarks", "rewrite", "undrained", "why_unknown"]


def live_port(target: Target, wanted: TargetPort) -> TargetPort | None:
    """The port at that address. Several can have it, and only one of them can listen."""
    there = [port for port in target.ports.values() if port.is_at(wanted.trtype, wanted.traddr, wanted.trsvcid)]
    return min(there, key=lambda port: (not port.subsystems, port.id != wanted.id), default=None)


def undrained(target: Target, drains: Iterable[Drain]) -> Target:
    """The target as it will be once these ports are resumed."""
    ports = dict(target.ports)
    for drain in drains:
        if port := live_port(target, drain.port):
            back = drain.restored(port)
            ports[port.id] = replace(back, subsystems=tuple(nqn for nqn in back.subsystems if nqn in target.subsystems))
    return replace(target, ports=ports)


def remarks(snapshot: Snapshot) -> list[str]:
    """A sentence on each port in the note."""
    if problem := why_unknown(snapshot):
        return [problem]
    found = []
    for drain in collect.entries(snapshot):
        port, when = live_port(snapshot.target, drain.port), time.strftime("%F %R UTC", time.gmtime(drain.time))
        name = f"port {(port or drain.port).id} ({drain.port.endpoint})"
        if drain.resumed:
            hosts = ", ".join(dict.fromkeys(path.host for path in drain.paths))
            state, cure = f"is resumed, but the paths of {hosts} were not reconnected", "with them in -H does that"
        elif port and port.subsystems:
            state, cure = f"was drained at {when}, yet listens", "ends the drain, and `target drain` completes it"
        else:
            state, cure = f"is drained since {when}", f"serves {', '.join(drain.port.subsystems) or 'nothing'} there"
        found.append(f"{name} {state}; `target resume {drain.flags}` {cure}")
    return found


def rewrite(snapshot: Snapshot, drains: Iterable[Drain], summary: str) -> list[Operation]:
    """The steps that make the note hold these, if it does not. With no drain the file goes, and its folder."""
    host, drains = snapshot.host, tuple(drains)
    if drains == collect.entries(snapshot):
        return []
    data = msgspec.json.encode(collect.NoteFile(NOTE_VERSION, drains)) + b"\n" if drains else None
    if data and len(data) > NOTE_LIMIT:
        raise RdmaconsoleError(f"the note of drained ports would be larger than {NOTE_LIMIT >> 20} MiB")
    old = HostFile(path=NOTE_PATH, data=collect.content(snapshot))
    operations = [replace_file(host, old, data, mode=0o644, summary=summary, backup=False)]
    if not drains:
        command = f"rmdir --ignore-fail-on-non-empty {NOTE_FOLDER}"
        step = Step(host=host, summary="remove the note's folder, if it is empty", command=command)
        operations.append(Operation(step=step, do=("remove_if_empty", NOTE_FOLDER)))
    return operations
