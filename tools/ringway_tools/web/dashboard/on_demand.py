"""Doing work only while a browser wants it, and only once for all that do."""

import math
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import trio

from ringway_overlay.tasks import Signal

T = TypeVar("T")

VIEWER_TIMEOUT = 4.0  # must exceed the interval at which a visible page polls


class Viewers:
    """Whether any browser is watching. Each of its requests renews that for a few seconds."""

    def __init__(self) -> None:
        self.since = math.inf  # when the present stretch of watching began
        self._until = -math.inf
        self._renewed = Signal()

    def renew(self) -> None:
        if (now := trio.current_time()) > self._until:
            self.since = now
        self._until = now + VIEWER_TIMEOUT
        self._renewed.notify()

    async def pause(self, seconds: float) -> None:
        """Sleep for so long, and then until a browser is watching."""
        await trio.sleep(seconds)
        while trio.current_time() > self._until:
            await self._renewed.wait()


class Cached(Generic[T]):
    """A value that one caller at a time fetches, and that serves all callers for a while."""

    def __init__(self, fetch: Callable[[], Awaitable[T]], lifetime: float) -> None:
        self._fetch = fetch
        self._lifetime = lifetime
        self._lock = trio.Lock()
        self._answer: tuple[T, float] | None = None  # and when it is too old

    async def get(self) -> T:
        async with self._lock:
            if not self._answer or trio.current_time() > self._answer[1]:
                self._answer = await self._fetch(), trio.current_time() + self._lifetime
            return self._answer[0]
