"""The step that replaces or removes a host's file."""

import shlex

from rdmaconsole.collect.host_files import WIRE, HostFile
from rdmaconsole.model.plan import Operation, Step
from rdmaconsole.model.secret import Secret

BACKUP_SUFFIX = ".rdmaconsole-old"


def _on_the_wire(data: bytes | None) -> Secret | None:
    return None if data is None else Secret(data.decode(WIRE))


def replace_file(
    host: str, old: HostFile, new: bytes | None, *, mode: int, summary: str, command: str = "", backup: bool = True
) -> Operation:
    """None removes the file. The plan is stale if the file is no longer `old`, and the agent knows the undo.

    Missing folders are made. With `backup`, the old file stays beside the new one, no more readable than either.
    """
    path = shlex.quote(old.path)
    step = Step(host=host, summary=summary, command=command or (f"rm {path}" if new is None else f"$EDITOR {path}"))
    return Operation(step=step, do=("replace_file", old.path, _on_the_wire(new), mode, _on_the_wire(old.data), backup))
