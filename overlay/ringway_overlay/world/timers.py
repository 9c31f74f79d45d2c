"""Callbacks at set times, all from one task: far cheaper than a task for each."""

import contextlib
import heapq
import math
from collections.abc import Callable
from typing import Any, NoReturn, TypeVarTuple

import trio

Arguments = TypeVarTuple("Arguments")


class Alarm:
    """What the timers' task sleeps on. The simulator has a cheaper kind."""

    def __init__(self) -> None:
        self._scope = trio.CancelScope()

    def move(self, when: float) -> None:
        self._scope.deadline = when

    async def sleep_until(self, when: float) -> float:
        """Return the time of waking."""
        self._scope = trio.CancelScope(deadline=when)
        with self._scope:
            await trio.sleep_forever()
        return trio.current_time()


class Timers:
    """A heap of times, each with its callbacks in the order in which they were set.

    Each callback checks whether it is still wanted. Withdrawing one only spares a wake-up.
    """

    def __init__(self, tick: float = 0.001) -> None:
        self._tick = tick  # times are rounded up to it, so that one wake-up serves many
        self._heap: list[float] = []
        self._due: dict[float, list[tuple[Callable[..., None], tuple[Any, ...]]]] = {}
        self._alarm = Alarm()

    def call_at(
        self, when: float, callback: Callable[[*Arguments], None], *arguments: *Arguments
    ) -> None:
        when = self._rounded(when)
        if (others := self._due.get(when)) is not None:
            others.append((callback, arguments))
            return
        if not self._heap or when < self._heap[0]:
            self._alarm.move(when)
        heapq.heappush(self._heap, when)
        self._due[when] = [(callback, arguments)]

    def withdraw(
        self, when: float, callback: Callable[[*Arguments], None], *arguments: *Arguments
    ) -> None:
        """Undo a `call_at` with the same arguments, unless it is too late."""
        if due := self._due.get(when := self._rounded(when)):
            with contextlib.suppress(ValueError):
                due.remove((callback, arguments))
            if not due and when == self._heap[0]:
                self._alarm.move(self._next_time())

    async def run(self, alarm: Alarm | None = None) -> NoReturn:
        heap, self._alarm = self._heap, alarm or self._alarm
        while True:
            now = await self._alarm.sleep_until(self._next_time())
            while heap and heap[0] <= now:
                for callback, arguments in self._due.pop(heapq.heappop(heap)):
                    callback(*arguments)

    def _rounded(self, when: float) -> float:
        return max(when, math.ceil(when / self._tick) * self._tick)

    def _next_time(self) -> float:
        """It drops the times before that, whose callbacks have all been withdrawn."""
        heap = self._heap
        while heap and not self._due[heap[0]]:
            del self._due[heapq.heappop(heap)]
        return heap[0] if heap else math.inf
