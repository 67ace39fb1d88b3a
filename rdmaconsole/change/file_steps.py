"""Reading a host's file byte for byte, and the step that replaces or removes it."""

import errno
import shlex
from collections.abc import Mapping

import msgspec

from rdmaconsole.collect.answers import NEEDS_ROOT
from rdmaconsole.model.base import Record
from rdmaconsole.model.facts import Answer, Query
from rdmaconsole.model.plan import Operation, Step
from rdmaconsole.model.secret import Secret

BACKUP_SUFFIX = ".rdmaconsole-old"
_WIRE = "latin-1"


class HostFile(Record, frozen=True, kw_only=True):
    path: str
    data: bytes | None = None
    """None where there is no such file, or it could not be read."""
    mode: int | None = None
    is_link: bool = False
    problem: str | None = None
    """Why it could not be read."""

    def __repr__(self) -> str:
        return f"HostFile({self.path!r})"  # It can hold keys.


class _Read(msgspec.Struct):
    content: str | None = None
    mode: int | None = None
    link: bool = False
    error: str | None = None
    errno: int | None = None


def files_query(fact: str, *paths: str) -> Query:
    return Query(fact, "saved_files.read", {"paths": paths})


def file_of(facts: Mapping[str, Answer], fact: str, path: str) -> HostFile:
    """One file of the answer to a `files_query`."""
    answer = facts.get(fact, Answer(error="it was not read"))
    if answer.error:
        return HostFile(path=path, problem=answer.error)
    try:
        read = msgspec.convert(answer.value[path], _Read | None) or _Read()
        data = None if read.content is None else read.content.encode(_WIRE)
    except (msgspec.MsgspecError, LookupError, TypeError, UnicodeError):
        return HostFile(path=path, problem="the host's answer makes no sense")
    problem = NEEDS_ROOT if read.errno in (errno.EACCES, errno.EPERM) else read.error
    return HostFile(path=path, data=data, mode=read.mode, is_link=read.link, problem=problem)


def _on_the_wire(data: bytes | None) -> Secret | None:
    return None if data is None else Secret(data.decode(_WIRE))


def replace_file(
    host: str, old: HostFile, new: bytes | None, *, mode: int, summary: str, command: str = "", backup: bool = True
) -> Operation:
    """None removes the file. The plan is stale if the file is no longer `old`, and the agent knows the undo.

    Missing folders are made. With `backup`, the old file stays beside the new one, no more readable than either.
    """
    path = shlex.quote(old.path)
    step = Step(host=host, summary=summary, command=command or (f"rm {path}" if new is None else f"$EDITOR {path}"))
    return Operation(step=step, do=("replace_file", old.path, _on_the_wire(new), mode, _on_the_wire(old.data), backup))
