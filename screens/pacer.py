"""Keys first: background work runs in short slices, one at a time, and waits while a key is being answered."""

import asyncio
import time

SLICE_SECONDS = 0.002
"""Of processor time, so that a console which gets little of it does not give away what it gets."""
PAUSE_SECONDS = 0.001
LONGEST_HOLD = 0.03
"""For a key that changes nothing on the screen."""


class Pacer:
    def __init__(self) -> None:
        self._turns = asyncio.Lock()
        self._slice_began = time.thread_time()
        self._held_until = 0.0

    def key_came(self) -> None:
        """Keys that repeat take at most half of the time."""
        if (now := time.monotonic()) > self._held_until + LONGEST_HOLD:
            self._held_until = now + LONGEST_HOLD

    def painted(self) -> None:
        if time.monotonic() < self._held_until:
            self._held_until = 0.0

    async def __call__(self) -> None:
        """Await it before each millisecond or so of work."""
        if time.thread_time() - self._slice_began < SLICE_SECONDS and time.monotonic() > self._held_until:
            return
        async with self._turns:
            await asyncio.sleep(PAUSE_SECONDS)
            limit = self._held_until
            while time.monotonic() < min(limit, self._held_until):
                await asyncio.sleep(PAUSE_SECONDS)
            self._slice_began = time.thread_time()
