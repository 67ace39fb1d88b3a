"""Planning and applying a fabric file."""

import asyncio
from typing import TYPE_CHECKING, Any

from rdmaconsole.change.execute import Progress
from rdmaconsole.errors import InputError, RdmaconsoleError
from rdmaconsole.fabric import applying
from rdmaconsole.fabric.load import Fabric, load
from rdmaconsole.fabric.planning import Planner
from rdmaconsole.model.report import Report

from . import actions, fields
from .board import Board
from .file_fields import FABRIC_FILES, existing_file
from .form import Field, Form, Values
from .plan_dialog import Change, Prepared

if TYPE_CHECKING:
    from .app import ConsoleApp


async def _planner(board: Board, file: str, hosts: list[str] | None, prune: bool) -> Planner:
    loaded = await asyncio.to_thread(load, file)
    if not isinstance(loaded, Fabric):
        if not hosts:
            raise InputError(f"{file} is nvmetcli's JSON, which names no host; say which under Only on")
        loaded = Fabric(targets=dict.fromkeys(hosts, loaded), paths={name: [] for name in board.hosts})
    elif stranger := next((name for name in hosts or () if name not in {*loaded.targets, *loaded.paths}), None):
        raise InputError(f"{file} has no host {stranger}")
    return Planner(board.fleet, loaded, only=hosts, prune=prune)


def apply_change(board: Board, file: str, hosts: list[str] | None, prune: bool) -> Change:
    async def prepare() -> Prepared:
        planned = await (await _planner(board, file, hosts, prune)).plan()
        for name in list(board.fleet.hosts):
            board.add(name)  # The file may name hosts that were not watched.
        if obstacles := applying.obstacles(planned, force=True):
            raise RdmaconsoleError("\n".join(f"{problem.host}: {problem.message}" for problem in obstacles))

        async def run(force: bool, _progress: Progress) -> Report[Any]:
            return await applying.apply(board.fleet, planned, force=force)

        notes = [f"{error.host} is left out: {error.message}" for error in planned.errors]
        return Prepared(planned.plans, run, notes=notes + [f"{note.host}: {note.message}" for note in planned.notes])

    command = board.command("apply", hosts or (), file, *["--prune"] * prune, "--yes")
    return Change(f"Apply {file}", command, prepare)


def apply_file(app: "ConsoleApp") -> None:
    """A session that cannot change anything still gets the plan."""

    def submit(values: Values) -> None:
        actions.propose(app, apply_change(board, values["file"], values["hosts"], bool(values["prune"])), "map")

    board = app.board
    only = "Change only these hosts. nvmetcli's JSON needs them."
    form = [
        existing_file("A fabric file, or nvmetcli's JSON.", FABRIC_FILES),
        Field("hosts", "Only on", only, fields.known_hosts(board), lambda _: fields.host_choices(board), default="all"),
        fields.switch("prune", "Prune", "Also remove what the file does not mention."),
    ]
    app.push_screen(Form("Plan and apply a file", form, {}, submit))
