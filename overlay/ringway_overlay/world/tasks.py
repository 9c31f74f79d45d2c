"""Small tools for Trio code that every layer uses."""

import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import trio

from ringway_overlay.errors import Error


@asynccontextmanager
async def open_nursery() -> AsyncIterator[trio.Nursery]:
    """A nursery that a lone exception leaves as itself, as does the first of several of ours."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
    except BaseExceptionGroup as group:
        # A cancellation that is dropped here comes back at the next checkpoint.
        errors = [each for each in group.exceptions if not isinstance(each, trio.Cancelled)]
        if len(errors) > 1 and not all(isinstance(each, Error) for each in errors):
            raise
        error = (errors or group.exceptions)[0]
    else:
        return
    # Raised outside the `except`, so that the group does not become its context.
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context
        del error, errors, context  # its traceback has this frame, and a cycle would keep them all


@asynccontextmanager
async def open_background() -> AsyncIterator[trio.Nursery]:
    """A nursery like that, whose tasks are cancelled at the end of the block."""
    async with open_nursery() as nursery:
        yield nursery
        nursery.cancel_scope.cancel()


class Signal:
    """Wakes whoever is waiting now. Waiters check their own condition again, in a loop."""

    __slots__ = ("_lot",)

    def __init__(self) -> None:
        self._lot: trio.lowlevel.ParkingLot | None = None

    @classmethod
    def among(cls, callbacks: list[Callable[[], None]]) -> "Signal":
        """One that is notified whenever these are called."""
        signal = cls()
        callbacks.append(signal.notify)
        return signal

    def notify(self) -> None:
        lot, self._lot = self._lot, None
        if lot:
            lot.unpark_all()

    async def wait(self) -> None:
        if self._lot is None:
            self._lot = trio.lowlevel.ParkingLot()
        await self._lot.park()

    async def wait_at_most(self, seconds: float) -> None:
        with trio.move_on_after(max(seconds, 0)):
            await self.wait()


class Stint:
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
