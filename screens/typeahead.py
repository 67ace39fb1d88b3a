"""Keys that come in a burst, as over a slow link, act as if they had been typed one by one.

Textual hands a key to whatever has the focus when it arrives, although the key before it may still be on its
way to a binding that moves the focus or opens a page.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from textual.app import App
from textual.events import Event
from textual.message_pump import MessagePump

LONGEST_WAIT = 2.0
MOST_ROUNDS = 8


async def _caught_up(node: MessagePump) -> None:
    """A widget that is being removed never answers; its task ends instead."""
    reached: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    if node.is_running and node.call_later(reached.set_result, None):
        ends = [] if isinstance(node, App) else [node.task]
        await asyncio.wait([reached, *ends], timeout=LONGEST_WAIT, return_when=asyncio.FIRST_COMPLETED)


class Typeahead:
    def __init__(self, app: App[Any], deliver: Callable[[Event], Awaitable[None]]) -> None:
        self._app, self._deliver = app, deliver
        self._waiting: deque[Event] = deque()
        self.working: asyncio.Task[None] | None = None

    async def take(self, event: Event) -> None:
        if self.working:
            self._waiting.append(event)
        else:
            self.working = asyncio.create_task(self._work())
            await self._deliver(event)

    def _way_up(self) -> list[MessagePump]:
        app = self._app
        return [*(app.focused or app.screen).ancestors_with_self] if app.screen_stack else []

    async def _settle(self) -> None:
        """A key's action can post a message, whose handler opens a page, which then takes the focus."""
        await _caught_up(self._app)
        for number in range(MOST_ROUNDS):
            way = self._way_up()
            for node in way:
                await _caught_up(node)
            if number and way == self._way_up() and not any(node.message_queue_size for node in way):
                break

    async def _work(self) -> None:
        await self._settle()
        while self._waiting:
            self._app.call_later(self._deliver, self._waiting.popleft())
            await self._settle()
        self.working = None
