"""The rhythm of upkeep: quick after a change, ever slower while nothing happens."""

from random import Random

import trio

from ringway_overlay.tasks import Signal


class Pace:
    def __init__(self, random: Random, *, gap: float, first: float, slowest: float) -> None:
        self._random = random
        self._gap = gap  # between rounds, however many changes there are: no storms
        self._first, self._slowest = first, slowest
        self._interval = first
        self._due = False
        self._woken = Signal()

    def hurry(self) -> None:
        """Have the next round now, and the following ones soon."""
        self._interval = self._first
        self._due = True
        self._woken.notify()

    def quicken(self) -> None:
        """Have the rounds after the next one soon."""
        self._interval = self._first

    async def wait(self) -> None:
        earliest = trio.current_time() + self._gap
        if not self._due:
            interval, self._interval = self._interval, min(2 * self._interval, self._slowest)
            await self._woken.wait_at_most(interval * self._random.uniform(0.75, 1.25))
        if self._due:
            await trio.sleep_until(earliest)
        self._due = False
