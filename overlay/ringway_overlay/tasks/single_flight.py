"""Work that several callers wait for, and that goes on though they give up."""

import functools
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

import trio

from ringway_overlay.errors import Error
from ringway_overlay.tasks import Spawn
from ringway_overlay.tasks.errors import EndpointClosed

Key = TypeVar("Key", bound=Hashable)
T = TypeVar("T")


class SharedTask(Generic[T]):
    def __init__(
        self, start: Spawn, work: Callable[[], Awaitable[T]], shared: type[Exception] = Error
    ) -> None:
        """An exception of the `shared` kind is raised to those who wait."""
        self._outcome: T | Exception = EndpointClosed()
        self._shared = shared
        self._landed = trio.Event()
        start(functools.partial(self._fly, work))

    async def outcome(self) -> T:
        await self._landed.wait()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    async def _fly(self, work: Callable[[], Awaitable[T]]) -> None:
        try:
            self._outcome = await work()
        except self._shared as error:
            self._outcome = error
        finally:
            self._landed.set()


class SingleFlight(Generic[Key, T]):
    def __init__(self, start: Spawn) -> None:
        self._start = start
        self._flights: dict[Key, SharedTask[T]] = {}

    async def join(self, key: Key, work: Callable[[], Awaitable[T]]) -> T:
        """Start the work, unless some is under way for this key, and share its outcome."""

        async def fly() -> T:
            try:
                return await work()
            finally:
                del self._flights[key]

        if key not in self._flights:
            self._flights[key] = SharedTask(self._start, fly)
        return await self._flights[key].outcome()
