"""Telling the other hosts that this one was a side of a partition, all by itself.

To the others, a host that is cut off alone has crashed, and its return is no news. That is wrong if
a client went on with it meanwhile, and did something of which the other side had to hear. So such a
client first has the host take note. The note is on disk, since the host may restart before it is
back. The host then broadcasts it, and each host reports a separation to the leases that it holds.
"""

from typing import Any, Literal, NoReturn

import msgspec
import trio

from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.routing.broadcast import Broadcaster
from ringway_overlay.routing.geometry import Geometry
from ringway_overlay.routing.neighbourhood import Neighbourhood
from ringway_overlay.routing.separations import Separations
from ringway_overlay.tasks import Backoff
from ringway_overlay.world import Disk

_FILE = "isolation.json"
_TOPIC = "isolation"
_RETRY_INTERVALS = (0.2, 5.0)


class _Note(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    is_owed: bool


_SETTLED, _OWED = (msgspec.json.encode(_Note(is_owed=each)) for each in (False, True))


class IsolationNotice:
    """The notice that a host owes once a client has gone on with it alone."""

    def __init__(
        self,
        disk: Disk,
        geometry: Geometry[Any],
        neighbourhood: Neighbourhood,
        broadcaster: Broadcaster,
        separations: Separations,
    ) -> None:
        self._disk = disk
        self._geometry = geometry
        self._changed = neighbourhood.changed
        self._broadcaster = broadcaster
        self._separations = separations
        self._is_owed = False
        self._lock = trio.Lock()  # so that a broadcast settles no note that was taken after it
        broadcaster.listeners[_TOPIC] = self._hear

    async def owe(self) -> None:
        """Return once the note is on disk."""
        async with self._lock:
            if not self._is_owed:
                try:
                    await self._disk.write(_FILE, _OWED)
                except OSError as error:
                    raise Unavailable(f"the only host in reach cannot write: {error}") from None
                self._is_owed = True
                self._changed.notify()

    async def run(self) -> NoReturn:
        """A damaged note is taken to be owed, which costs subscribers one needless `Missed`."""
        was_owed = await self._disk.read(_FILE) not in (None, _SETTLED)
        self._is_owed |= was_owed
        while True:
            backoff = Backoff(self._geometry.overlay.random, *_RETRY_INTERVALS)
            while self._is_owed and self._geometry.neighbours():
                try:
                    await self._announce()
                except (Error, OSError):
                    await backoff.wait()
            await self._changed.wait()

    async def _announce(self) -> None:
        """Through a neighbour, whose table has not been emptied as ours was."""
        neighbour = self._geometry.overlay.random.choice(self._geometry.neighbours())
        async with self._lock:
            await self._broadcaster.send(_TOPIC, b"", neighbour)
            await self._disk.write(_FILE, _SETTLED)
            self._is_owed = False

    async def _hear(self, _: bytes) -> None:
        self._separations.hear_of_isolation()
