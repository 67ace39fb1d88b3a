"""The console: its keys, its pages, and the way between them."""

import asyncio
import gc
import sys
from collections.abc import Coroutine, Iterable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

from textual import events
from textual.app import App
from textual.binding import Binding
from textual.notifications import SeverityLevel

from rdmaconsole.errors import RdmaconsoleError
from rdmaconsole.fleet import Fleet

from .board import Board
from .describe import unwrap
from .detail_page import DetailPage, ReadingPage
from .diagnosis_page import DiagnosisPage
from .dialogs import Dialog, Prompt, Question
from .form import Form
from .home_page import HomePage
from .incident import FlightRecorder
from .inquiries import Inquiry, inquiry_about
from .keys import Help, Reference, rows_of
from .matrix import Checked
from .matrix_page import Grid, MatrixPage
from .neighbours import Among
from .page import Page
from .palette import Entry, Palette, Run
from .plan_dialog import PlanDialog
from .stream_page import EventsPage, StreamPage
from .table import Table
from .table_page import FilteredPage, TablePage
from .text import key_name, safe
from .topic import Scope, Topic
from .topics import MORE_TABS, TABS, all_topics, discovery_topic
from .typeahead import Typeahead

TICK_SECONDS = 0.5
MOVING = [
    *(Binding(str(n), f"go('{name}')", "Go to that tab", show=False) for n, name in enumerate(TABS, 1)),
    Binding("m", "go('matrix')", "Check", tooltip="Check the fabric: a matrix of initiators against target ports"),
    Binding("b", "go('traffic')", "Traffic", tooltip="Each port's throughput and errors"),
    Binding("colon,ctrl+p", "jump", "Jump", tooltip="Jump to any page or host, or run an action by name"),
    Binding("question_mark", "help", "Help", tooltip="Show the keys"),
    Binding("left_square_bracket", "act('session_actions.step_back')", "Earlier", tooltip="In a recording, step back"),
    Binding("right_square_bracket", "act('session_actions.step_on')", "Later", tooltip="In a recording, step forward"),
    Binding("t", "toggle_dark", "Light or dark", show=False),
    Binding("q", "quit", "Quit"),
]
ACTING = [
    Binding("d", "act('actions.diagnose')", "Diagnose", tooltip="Diagnose this connection or attempt, or any connect"),
    Binding("c", "act('actions.connect')", "Connect", tooltip="Connect to a subsystem"),
    Binding("n", "act('actions.create_target')", "New target", tooltip="Create a target"),
    Binding("x", "act('actions.remove')", "Remove", tooltip="Disconnect, delete a target, or dismiss a finding"),
    Binding("o", "act('actions.discover')", "Discover what a target offers", show=False),
    Binding("C", "act('actions.connect_all')", "Connect to all that a target offers", show=False),
    Binding("u", "act('actions.tune')", "Tune a live connection's timeouts or I/O policy", show=False),
    Binding(
        "a",
        "act('fabric_actions.apply_file')",
        "Apply file",
        tooltip="Plan and apply a fabric file, or nvmetcli's JSON",
    ),
    Binding("M", "act('maintenance.check')", "Probe…", tooltip="Check with probes, a fabric file or error counters"),
    Binding("D", "act('maintenance.drain')", "Drain", tooltip="Drain a target's port for maintenance"),
    Binding("R", "act('maintenance.resume')", "Resume", tooltip="Resume a drained port"),
    Binding("z", "act('maintenance.resize')", "Resize", tooltip="Resize a subsystem whose disks have grown"),
    Binding("E", "act('file_actions.export_fabric')", "Export the hosts as a fabric file", show=False),
    Binding("N", "act('file_actions.export_target')", "Export one host's target as nvmetcli's JSON", show=False),
    Binding("K", "act('file_actions.keygen')", "Make a DH-HMAC-CHAP key in a file (keygen)", show=False),
    Binding("e", "act('actions.explain')", "Explain log", tooltip="Explain the kernel log of this host, or of all"),
    Binding("L", "act('file_actions.explain_file')", "Explain a log file", show=False),
    Binding("y", "act('session_actions.copy')", "Copy", tooltip="Copy a value or a fix, also over SSH"),
    Binding(
        "w",
        "act('session_actions.save_incident')",
        "Save",
        tooltip="Save the incident: a recording and a Markdown summary",
    ),
    Binding(
        "T",
        "act('session_actions.retrace')",
        "Trace more: call chains, kernel debug lines, memory-region pools",
        show=False,
    ),
    Binding("r", "read_again", "Read the hosts again now, and retry those that are lost", show=False),
    Binding("plus", "act('session_actions.add_hosts')", "Add hosts", show=False),
    Binding("minus", "act('session_actions.drop_host')", "Stop watching this host", show=False),
]


def key_reference() -> Reference:
    return {
        "Acting": rows_of(ACTING, DiagnosisPage.BINDINGS),
        "Moving about": rows_of(Page.BINDINGS, MOVING, HomePage.BINDINGS, ReadingPage.BINDINGS),
        "Tables": rows_of(FilteredPage.BINDINGS, Table.BINDINGS, StreamPage.BINDINGS),
        "Matrix": rows_of(Grid.BINDINGS, MatrixPage.BINDINGS),
        "Forms": rows_of(Form.BINDINGS),
        "Plans": rows_of(PlanDialog.BINDINGS),
    }


class ConsoleApp(App[None]):
    TITLE = "rdmaconsole"
    CSS_PATH = "console.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS = [*ACTING, *MOVING]
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (150, "-wide")]
    VERTICAL_BREAKPOINTS = [(0, "-short"), (40, "-tall")]

    def __init__(self, fleet: Fleet, *, session: Iterable[str] = (), demo: bool = False, checks: bool = True) -> None:
        """With `checks`, the fabric is checked unasked."""
        super().__init__()
        self._checks = checks
        self.board = Board(fleet, self._spawn, session=session, demo=demo)
        self.topics = all_topics(self.board)
        self.failure: Exception | None = None
        self._by_kind = {topic.kind: topic for topic in (*self.topics.values(), discovery_topic(()))}
        self._background: set[asyncio.Task[None]] = set()
        self._warned: set[str] = set()
        self.typeahead = Typeahead(self, self._deliver)
        self.animation_level = "none"
        fleet.recorder = self.flight = None if fleet.recording else FlightRecorder()
        fleet.ask_secret, fleet.confirm = self._ask_secret, self._confirm

    def get_default_screen(self) -> HomePage:
        return HomePage()

    async def run_async(self, **settings: Any) -> None:
        # A full collection stops everything for a third of a second with 1,000 hosts, so it is made rare.
        gc.freeze()
        gc.set_threshold(2000, 2, 400)
        sys.setswitchinterval(0.001)  # Keys are read, and the screen is written, by other threads.
        await super().run_async(**settings)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, (events.Key, events.Paste)) and not event.is_forwarded:
            await self.typeahead.take(event)
        else:
            await super().on_event(event)

    async def _deliver(self, key: events.Event) -> None:
        self.board.feed.pace.key_came()
        await super().on_event(key)

    def post_display_hook(self) -> None:
        self.board.feed.pace.painted()

    def on_mount(self) -> None:
        self.board.start()
        if self._checks:
            self._spawn(self.board.checker.keep_up())
        self.set_interval(TICK_SECONDS, self.tick)

    async def on_unmount(self) -> None:
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def finished(task: asyncio.Task[None]) -> None:
            self._background.discard(task)
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                self._handle_exception(error)

        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(finished)
        return task

    def _handle_exception(self, error: Exception) -> None:
        """Textual would print a traceback with its local variables, and those can hold a password."""
        self.failure = self.failure or error
        super()._handle_exception(error)

    def _fatal_error(self) -> None:
        self._close_messages_no_wait()

    def panic(self, *_renderables: object) -> None:
        self._close_messages_no_wait()

    def notify(
        self,
        message: str,
        *,
        title: str = "",
        severity: SeverityLevel = "information",
        timeout: float | None = None,
        markup: bool = False,
    ) -> None:
        super().notify(safe(message), title=title, severity=severity, timeout=timeout, markup=False)

    @property
    def page(self) -> Page | None:
        """The one in sight, which may be behind a dialog."""
        return next((screen for screen in reversed(self.screen_stack) if isinstance(screen, Page)), None)

    @property
    def subject(self) -> Any:
        return unwrap(self.page.subject) if self.page else None

    def topic_of(self, record: object) -> Topic:
        return self._by_kind[type(record)]

    def tick(self) -> None:
        if self.page and self.is_running:
            self.page.tick()
        while self.board.warnings:
            self.notify(self.board.warnings.popleft(), severity="error", timeout=15)
        for warning in set(self.board.fleet.warnings) - self._warned:
            self._warned.add(warning)
            self.notify(warning, severity="warning", timeout=15)

    async def _ask(self, dialog: Dialog[Any]) -> Any:
        answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        dialog.urgent = True
        self.call_later(self.push_screen, dialog, lambda result: None if answer.done() else answer.set_result(result))
        return await answer

    async def _ask_secret(self, prompt: str) -> str | None:
        question = f"{prompt}\nIt is also tried on the other hosts that need one, and is never stored."
        answer: str | None = await self._ask(Prompt("Log in", question, secret=True))
        return answer

    async def _confirm(self, question: str) -> bool:
        return bool(await self._ask(Question("New host key", question)))

    def on_table_opened(self, message: Table.Opened) -> None:
        self.open(message.record)

    def open(self, record: Any) -> None:
        if isinstance(record, Among):
            self.push_screen(self._page_of(record.topic, record.scope))
        elif isinstance(record, Inquiry):
            self.push_screen(DiagnosisPage(record))
        elif isinstance(record, Checked) and (inquiry := inquiry_about(self.board, record)):
            self.push_screen(DiagnosisPage(inquiry))
        else:
            self.push_screen(DetailPage(unwrap(record)))

    def _page_of(self, name: str, scope: Scope | None = None) -> TablePage:
        return {"events": EventsPage, "attempts": StreamPage, "matrix": MatrixPage}.get(name, TablePage)(
            self.topics[name], scope
        )

    def action_go(self, name: str) -> None:
        """A tab keeps its cursor, filter and order between visits."""
        if any(isinstance(screen, Dialog) and screen.urgent for screen in self.screen_stack):
            return
        while len(self.screen_stack) > 1:
            self.pop_screen()
        if name == "home" and isinstance(self.screen, HomePage):
            self.screen.look_afresh()
            return
        if not self.is_screen_installed(name):
            self.install_screen(self._page_of(name), name)
        self.push_screen(name)

    def action_act(self, name: str) -> None:
        """`module.function`, loaded on first use so that the first screen need not wait for the planners."""
        module, _, function = name.partition(".")
        try:
            getattr(import_module(f".{module}", __package__), function)(self)
        except RdmaconsoleError as error:
            self.notify(str(error).removeprefix("refused: "), title="Not available", severity="warning")

    def action_read_again(self) -> None:
        self.board.read_again()

    def _places(self) -> Iterator[Entry]:
        keys = {name: str(key) for key, name in (*enumerate(TABS, 1), *MORE_TABS.items())}
        yield from ((name, keys.get(name, ""), partial(self.action_go, name)) for name in ("home", *self.topics))
        for binding in (*ACTING, *MOVING):
            if binding.action != "jump" and not binding.key.isdigit():
                run = partial(self.call_later, self.run_action, binding.action)
                yield binding.tooltip or binding.description, key_name(binding.key), run
        yield "Write the fabric file's JSON Schema", "", partial(self.action_act, "file_actions.write_schema")
        yield from ((name, state.health, partial(self.open, state)) for name, state in self.board.hosts.items())

    def action_jump(self) -> None:
        def chosen(run: Run | None) -> None:
            if run:
                self.call_later(run)

        if isinstance(self.screen, Page):
            self.push_screen(Palette(list(self._places())), chosen)

    def action_help(self) -> None:
        self.push_screen(Help(key_reference()))

    async def action_help_quit(self) -> None:  # type: ignore[override]
        await self.action_quit()

    async def action_quit(self) -> None:
        if not self.board.busy:
            self.exit()
            return
        question = "Something is still running. The hosts finish or undo a change by themselves. Quit?"
        self.push_screen(Question("Quit", question), lambda agreed: self.exit() if agreed else None)
