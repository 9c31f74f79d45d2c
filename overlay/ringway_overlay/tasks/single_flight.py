"""Work that several callers wait for, and that goes on even if they all give up."""

import functools
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

import trio

from ringway_overlay.errors import Error
from ringway_overlay.tasks.errors import EndpointClosed
from ringway_overlay.tasks.fan_out import Spawn

Key = TypeVar("Key", bound=Hashable)
T = TypeVar("T")


class SharedTask(Generic[T]):
    """A task whose outcome many may await. If it is cancelled, they get `EndpointClosed`."""

    def __init__(
        self, start: Spawn, work: Callable[[], Awaitable[T]], shared: type[Exception] = Error
    ) -> None:
        """An exception of the `shared` kind is raised to the waiters, and not in the nursery."""
        self._outcome: T | Exception = EndpointClosed()
        self._shared = shared
        self._done = trio.Event()
        start(functools.partial(self._run, work))

    async def outcome(self) -> T:
        await self._done.wait()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    async def _run(self, work: Callable[[], Awaitable[T]]) -> None:
        try:
            self._outcome = await work()
        except self._shared as error:
            self._outcome = error
        finally:
            self._done.set()


class SingleFlight(Generic[Key, T]):
    """At most one task for each key, as Go's `singleflight`: later callers join the first."""

    def __init__(self, start: Spawn) -> None:
        self._start = start
        self._running: dict[Key, SharedTask[T]] = {}

    async def join(self, key: Key, work: Callable[[], Awaitable[T]]) -> T:
        """Start the work, unless some is under way for this key, and share its outcome."""

        async def run() -> T:
            try:
                return await work()
            finally:
                del self._running[key]

        if key not in self._running:
            self._running[key] = SharedTask(self._start, run)
        return await self._running[key].outcome()
