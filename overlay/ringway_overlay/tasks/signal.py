"""A condition variable without a lock, which tasks on one thread do not need."""

from collections.abc import Callable

import trio


class Signal:
    """Wakes whoever is waiting now. Waiters check their own condition again, in a loop."""

    __slots__ = ("_lot",)

    def __init__(self) -> None:
        self._lot: trio.lowlevel.ParkingLot | None = None

    @classmethod
    def among(cls, callbacks: list[Callable[[], None]]) -> "Signal":
        """A signal that joins a list of callbacks, and is notified when they are called."""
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
