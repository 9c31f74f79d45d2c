"""TODO"""

import math

import trio


class YieldBudget:
    """Lets a hot loop keep the processor for a while, as each switch cuts a batch short."""

    __slots__ = ("_ends", "_laps", "_seconds")

    LAP = 64  # calls from one `checkpoint` to the next
    _MOST_LAPS = 64  # for where the clock stands still, as it does in a simulation
    _TURNS = 3  # for a datagram to be read, its stream's reader to run, and then whom that wakes

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._ends = -math.inf
        self._laps = 0

    async def checkpoint(self, laps: int = 1) -> None:
        self._laps += laps
        if self._laps < self._MOST_LAPS and trio.current_time() < self._ends:
            await trio.lowlevel.checkpoint_if_cancelled()
            return
        ended = self._ends
        for _ in range(self._TURNS):
            await trio.lowlevel.checkpoint()
        if self._ends == ended:  # or else another task has begun the next one, for them all
            self._laps, self._ends = 0, trio.current_time() + self._seconds
