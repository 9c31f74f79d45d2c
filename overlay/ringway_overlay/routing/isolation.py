"""Telling the other hosts that this one was a side of a partition, all by itself.

To the others, a host that is cut off alone has crashed, and its return is no news. That is wrong if
a client went on with it meanwhile, and did something of which the other side had to hear. So such a
client first has the host take note. The note is on disk, since the host may restart before it is
back. The host then tells each other host, which reports a separation to the leases that it holds.

It finds them by following their tables. A broadcast would lose whatever part of its tree was left
to this host, whose own table is still nearly empty.
"""

import contextlib
from typing import Any, Literal, NoReturn

import msgspec
import trio

from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.link import Contact
from ringway_overlay.routing.geometry import Geometry
from ringway_overlay.routing.messages import WAS_ALONE
from ringway_overlay.routing.neighbourhood import Neighbourhood
from ringway_overlay.routing.router import survey
from ringway_overlay.rpc import Endpoint
from ringway_overlay.tasks import Backoff, for_each

_FILE = "isolation.json"
_TELLING_TIMEOUT = 5.0  # for a host that has just answered the survey
_RETRY_INTERVALS = (0.2, 5.0)


class _Note(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    is_owed: bool


_SETTLED, _OWED = (msgspec.json.encode(_Note(is_owed=each)) for each in (False, True))


class IsolationNotice:
    """The notice that a host owes once a client has gone on with it alone."""

    def __init__(
        self, endpoint: Endpoint, geometry: Geometry[Any], neighbourhood: Neighbourhood
    ) -> None:
        self._disk, self._rpc = endpoint.world.disk, endpoint.rpc
        self._geometry = geometry
        self._changed = neighbourhood.changed
        self._is_owed = False
        self._lock = trio.Lock()  # so that telling the others settles no note that is taken later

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
        told: list[Contact] = []

        async def tell(host: Contact) -> None:
            with trio.move_on_after(_TELLING_TIMEOUT), contextlib.suppress(Error):
                await self._rpc.call(host, WAS_ALONE, None)
                told.append(host)

        async with self._lock:
            found = await survey(self._rpc, self._geometry.neighbours())
            await for_each(
                (each.host for each in found if each.host.id != self._geometry.me.id), tell
            )
            if not told:
                raise Unavailable("no other host has answered")
            await self._disk.write(_FILE, _SETTLED)
            self._is_owed = False
