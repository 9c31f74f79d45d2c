"""Letting every host know that a partition is ending, before lookups begin to cross it.

Until two overlays are one, a key has holders in each, and a lookup may end at either. Most hosts
cannot see that from their own tables. So the first to meet the other side tells both.

The sign is that, of several hosts which were lost together, one turns out to have run all along.
One that restarted had crashed, and one that was lost alone was never an overlay of its own.
"""

import contextlib
import math
from collections.abc import Callable

import trio

from ringway_overlay.errors import Error
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Endpoint
from ringway_overlay.routing.broadcast import Broadcaster

_TOPIC = "reunion"
_TOGETHER = 15.0  # seconds: an idle host is slow to miss the next one
_REMEMBERED = 64


class Reunions:
    def __init__(
        self,
        endpoint: Endpoint,
        broadcaster: Broadcaster,
        nursery: trio.Nursery,
        on_news: Callable[[], None],
    ) -> None:
        self.last = -math.inf  # when we last heard of one
        self._endpoint = endpoint
        self._broadcaster = broadcaster
        self._nursery = nursery
        self._on_news = on_news
        self._lost: dict[Id, tuple[bytes | None, float]] = {}  # incarnation and when; oldest first
        self._last_of_several = -math.inf  # when a host was last lost soon after another
        broadcaster.listeners[_TOPIC] = self._hear

    def lose(self, host: Id) -> None:
        """Only if another host has missed it too, or else we may be the ones who are cut off."""
        now = trio.current_time()
        if host in self._lost:
            return
        if any(since > now - _TOGETHER for _, since in self._lost.values()):
            self._last_of_several = now
        self._lost[host] = self._endpoint.incarnation(host), now
        if len(self._lost) > _REMEMBERED:
            del self._lost[next(iter(self._lost))]

    def meet(self, host: Contact) -> bool:
        """Return whether it is from the other side of a partition, and that is news."""
        if host.id not in self._lost:
            return False
        incarnation, since = self._lost.pop(host.id)
        has_run_on = incarnation is not None and incarnation == self._endpoint.incarnation(host.id)
        if is_news := has_run_on and since <= self._last_of_several:
            for via in (None, host):
                self._nursery.start_soon(self._tell, via)
        return is_news

    async def _tell(self, via: Contact | None) -> None:
        with contextlib.suppress(Error):
            await self._broadcaster.send(_TOPIC, b"", via)

    async def _hear(self, _: bytes) -> None:
        self.last = trio.current_time()
        self._lost.clear()  # meeting the others, however late, will be no news
        self._on_news()
