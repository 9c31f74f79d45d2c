"""Trays that are filled only while the program asks, as that of a watch must be.

An entry counts as read in its session once it is fetched, so none is fetched ahead.
"""

import abc
import dataclasses
from collections import deque
from typing import Any, TypeVar

import trio

from ringway.bridge.engine import Engine
from ringway.bridge.steps import Steps
from ringway.bridge.tray import Tray
from ringway.store import Bucket, Entry, Watch
from ringway.store.typed import V
from ringway_overlay.errors import Error, Unavailable

T = TypeVar("T")


class Fetching(Tray[T]):
    least_wait = 0.02

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._turn = trio.Lock()  # or a reader could wait on, beside what another has left

    def refill(self, most: int | None = None, *, iterating: bool = False) -> Steps[None]:
        async def work() -> None:
            async with self._turn:
                if self._items:
                    return
                try:
                    news: list[T | Error] = [*await self._fetch(most, iterating)]
                except Unavailable as error:  # it may be the only word of a loss
                    news = [error]
                self._add(news)

        return self._engine.run(work)

    def clear(self) -> list[T]:
        return [item for item in iter(self._pop, None) if not isinstance(item, Error)]

    @abc.abstractmethod
    async def _fetch(self, most: int | None, iterating: bool) -> list[T]: ...


class Entries(Fetching[Entry[V]]):
    def __init__(self, engine: Engine, watch: Watch[V], in_session: Bucket[Any] | None) -> None:
        super().__init__(engine)
        self._watch = watch
        self._in_session = in_session
        self._unclaimed: deque[Entry[V]] = deque()  # by their readers, whose session has gone on

    def refill(self, most: int | None = None, *, iterating: bool = False) -> Steps[None]:
        try:
            yield from super().refill(iterating=iterating)
        except (Error, GeneratorExit, TimeoutError):  # after a timeout, the reader takes once more
            raise
        except BaseException:
            if self._in_session and (left := self._pop()) is not None:
                if isinstance(left, Entry):
                    self._unclaimed.append(left)
                else:
                    self._items.append(left)
            raise

    def clear(self) -> list[Entry[V]]:
        self._in_session = None
        return super().clear()

    async def _fetch(self, most: int | None, iterating: bool) -> list[Entry[V]]:
        if self._in_session and self._unclaimed:
            present = await self._in_session.get(self._unclaimed[0].key)
            old = self._unclaimed.popleft()
            return [present or dataclasses.replace(old, values=[], ttl=None)]
        return [await (anext(self._watch) if iterating else self._watch.receive())]
