"""The interval of periodic upkeep: short after a change, and ever longer while nothing happens."""

from random import Random

import trio

from ringway_overlay.tasks import Signal


class Pace:
    """Times the rounds of one loop, which calls `wait` before each.

    The interval doubles from `first` to `slowest` seconds, with jitter. However often the loop is
    hurried, its rounds stay `gap` seconds apart.
    """

    def __init__(self, random: Random, *, gap: float, first: float, slowest: float) -> None:
        self._random = random
        self._gap = gap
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
