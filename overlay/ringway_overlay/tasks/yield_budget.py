"""Cooperative scheduling for hot loops: how long one may run before other tasks get a turn."""

import math

import trio


class YieldBudget:
    """Lets a hot loop keep the processor for some seconds, as each switch cuts a batch short.

    The loop calls `checkpoint` once in `LAP` iterations. Most calls only check for cancellation.
    """

    __slots__ = ("_ends", "_laps", "_seconds")

    LAP = 64  # iterations from one `checkpoint` to the next
    _MOST_LAPS = 64  # before a yield, since the clock stands still in a simulation
    _TURNS = 3  # of the scheduler: to read a datagram, run its reader, and run whom that wakes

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
        if self._ends == ended:  # or else another task has renewed the budget already
            self._laps, self._ends = 0, trio.current_time() + self._seconds
