"""Callbacks at set times, all from one task: far cheaper than a task for each."""

import heapq
import itertools
import math
from collections.abc import Callable
from typing import Any, NoReturn, TypeVarTuple

import trio

Arguments = TypeVarTuple("Arguments")


class Timers:
    """A heap of callbacks. None can be withdrawn: each checks whether it is still wanted."""

    def __init__(self, tick: float = 0.001) -> None:
        self._tick = tick  # times are rounded up to it, so that one wake-up serves many
        self._heap: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._order = itertools.count()
        self._alarm = trio.CancelScope()

    def call_at(
        self, when: float, callback: Callable[[*Arguments], None], *arguments: *Arguments
    ) -> None:
        when = max(when, math.ceil(when / self._tick) * self._tick)
        if not self._heap or when < self._heap[0][0]:
            self._alarm.deadline = when
        heapq.heappush(self._heap, (when, next(self._order), callback, arguments))

    async def run(self) -> NoReturn:
        heap = self._heap
        while True:
            self._alarm = trio.CancelScope(deadline=heap[0][0] if heap else math.inf)
            with self._alarm:
                await trio.sleep_forever()
            now = trio.current_time()
            while heap and heap[0][0] <= now:
                _, _, callback, arguments = heapq.heappop(heap)
                callback(*arguments)
