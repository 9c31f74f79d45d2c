"""Letting every host know that a partition is ending, before lookups begin to cross it.

Until two overlays are one, a key has holders in each, and a lookup may end at either. Most hosts
cannot see that from their own tables. So the first to meet the other side tells both.

Either of two signs will do: the merger finds another overlay, or two hosts that were given up for
dead turn out together to have run all along. A host that was paused or cut off alone was never an
overlay. The others see only one come back, and its own verdicts, which nobody shared, do not count.
"""

import contextlib
import math
from collections.abc import Callable

import trio

from ringway_overlay.errors import Error
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Endpoint
from ringway_overlay.routing.broadcast import Broadcaster
from ringway_overlay.world import open_nursery

_TOPIC = "reunion"
_MERGING_TIME = 10.0  # from the news, until both sides are taken to be one
_TOGETHER = 5.0
_REMEMBERED = 64


class Reunions:
    def __init__(self, endpoint: Endpoint, broadcaster: Broadcaster, nursery: trio.Nursery) -> None:
        self.has_company = True  # another host shared our last verdict, so we are not cut off
        self.on_news: list[Callable[[], None]] = []
        self.on_announcing: list[Callable[[Contact], None]] = []  # given one of the other side
        self._endpoint = endpoint
        self._broadcaster = broadcaster
        self._nursery = nursery
        self._lost: dict[Id, bytes] = {}  # the incarnation of each, oldest first
        self._last_return = self._last_news = -math.inf
        broadcaster.listeners[_TOPIC] = self._hear

    @property
    def under_way(self) -> bool:
        return trio.current_time() < self._last_news + _MERGING_TIME

    def lose(self, host: Id, seconded: bool) -> None:
        self.has_company = seconded
        if seconded and (incarnation := self._endpoint.incarnation(host)):
            self._lost[host] = incarnation
            if len(self._lost) > _REMEMBERED:
                del self._lost[next(iter(self._lost))]

    def meet(self, host: Contact) -> None:
        if host.id in self._lost and self._lost.pop(host.id) == self._endpoint.incarnation(host.id):
            before, self._last_return = self._last_return, trio.current_time()
            if self._last_return < before + _TOGETHER:
                self._nursery.start_soon(self.announce, host)

    async def announce(self, stranger: Contact) -> None:
        """Tell our side and the stranger's, unless they have been told."""
        if not self.under_way:
            self._last_news = trio.current_time()
            for callback in self.on_announcing:
                callback(stranger)
            async with open_nursery() as nursery:
                for via in (None, stranger):
                    nursery.start_soon(self._tell, via)

    async def _tell(self, via: Contact | None) -> None:
        with contextlib.suppress(Error):
            await self._broadcaster.send(_TOPIC, b"", via)

    async def _hear(self, _: bytes) -> None:
        self._last_news = trio.current_time()
        self._lost.clear()  # meeting the others, however late, will be no news
        for callback in self.on_news:
            callback()
