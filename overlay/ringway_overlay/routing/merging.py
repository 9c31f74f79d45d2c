"""Making one overlay again when a partition ends.

Overlays do not merge by themselves, since each side has forgotten the other. So the `Merger` tries
the addresses of lost hosts for ever, and asks whoever answers for the owner of our own position.
Any owner but this host reveals another overlay, which the geometry then joins to ours.

Until the two are one, a key has holders in each, and a lookup may end at either. Most hosts cannot
see that from their own tables, so the first host to meet the other side broadcasts a notice to both
sides (`MergeNotices`). Some partitions end with no notice: `separations` is about those.
"""

import contextlib
import math
from collections.abc import Callable, Iterable
from typing import Any

import trio

from ringway_overlay.errors import Error
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Remote
from ringway_overlay.routing.broadcast import Broadcaster
from ringway_overlay.routing.geometry import Geometry
from ringway_overlay.routing.messages import APART
from ringway_overlay.routing.pace import Pace
from ringway_overlay.routing.reachability import Reachability
from ringway_overlay.routing.separations import Separations
from ringway_overlay.rpc import Endpoint
from ringway_overlay.tasks import for_each

_TOPIC = "reunion"
MERGE_DURATION = 10.0  # from a notice, until both sides are taken to be one
_JOINT_RETURN_WINDOW = 5.0  # two dead hosts that return within it reveal a partition
_MAX_LOST_HOSTS = 64  # whose return is watched for
_MAX_LOST_ADDRESSES = 64  # that are tried again
_DISCOVERY_ACK_TIMEOUTS = 2.5  # for which a lost address is given to answer


class MergeNotices:
    """Tells every host that a partition is ending, before lookups begin to cross it.

    Either of two signs is enough: the merger finds another overlay, or two hosts that were taken
    for dead turn out together to have run all along. A single host that was paused or cut off was
    never an overlay: the others see only one host return, and its own verdicts, which no witness
    seconded, do not count.
    """

    def __init__(self, endpoint: Endpoint, broadcaster: Broadcaster, nursery: trio.Nursery) -> None:
        self.has_company = True  # another host shared our last verdict, so we are not cut off
        self.on_news: list[Callable[[], None]] = []
        self.on_announcing: list[Callable[[Contact], None]] = []  # given a host of the other side
        self.on_lost: list[Callable[[Id], None]] = []
        self.on_met: list[Callable[[Id], None]] = []
        self._endpoint = endpoint
        self._broadcaster = broadcaster
        self._nursery = nursery
        self._lost: dict[Id, bytes] = {}  # the incarnation of each, oldest first
        self._last_return = self.last_news = -math.inf
        broadcaster.listeners[_TOPIC] = self._hear

    @property
    def under_way(self) -> bool:
        return trio.current_time() < self.last_news + MERGE_DURATION

    def lose(self, host: Id, seconded: bool) -> None:
        for callback in self.on_lost:
            callback(host)
        self.has_company = seconded
        if seconded and (incarnation := self._endpoint.incarnation(host)):
            self._lost[host] = incarnation
            if len(self._lost) > _MAX_LOST_HOSTS:
                del self._lost[next(iter(self._lost))]

    def meet(self, host: Contact) -> None:
        for callback in self.on_met:
            callback(host.id)
        if host.id in self._lost and self._lost.pop(host.id) == self._endpoint.incarnation(host.id):
            before, self._last_return = self._last_return, trio.current_time()
            if self._last_return < before + _JOINT_RETURN_WINDOW:
                self._nursery.start_soon(self.announce, host)

    async def announce(self, stranger: Contact) -> None:
        """Tell our side and the stranger's, unless they have been told."""
        if not self.under_way:
            self.last_news = trio.current_time()
            for callback in self.on_announcing:
                callback(stranger)
            await for_each((None, stranger), self._tell)

    async def _tell(self, via: Contact | None) -> None:
        with contextlib.suppress(Error):
            await self._broadcaster.send(_TOPIC, b"", via)

    async def _hear(self, _: bytes) -> None:
        self.last_news = trio.current_time()
        self._lost.clear()  # meeting the others, however late, will be no news
        for callback in self.on_news:
            callback()


class Merger:
    """Tries lost addresses, one in each round, and merges with any other overlay that answers.

    Most lost hosts have died for good, and the older the loss the surer that is. So the n-th most
    recent loss is tried in proportion to 1/n, and a history of crashes does not delay a new merge.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        geometry: Geometry[Any],
        reachability: Reachability,
        merge_notices: MergeNotices,
    ) -> None:
        self._geometry = geometry
        self._merge_notices = merge_notices
        self._reachability = reachability
        self._endpoint = endpoint
        self._lost: dict[str, int] = {}  # the most recent last, each with the turn of its last try
        self._turn = 0
        self._pace = Pace(endpoint.world.random, gap=1.0, first=2.0, slowest=20.0)
        merge_notices.on_news.append(self._pace.hurry)
        self.separations = Separations(endpoint, geometry.neighbours)
        merge_notices.on_lost.append(self.separations.lose)
        merge_notices.on_met.append(self.separations.meet)
        merge_notices.on_news.append(self.separations.hear_notice)

    @property
    def addresses(self) -> list[str]:
        """The most recently lost first."""
        return list(reversed(self._lost))

    def remember(self, addresses: Iterable[str]) -> None:
        for address in addresses:
            self._lost.pop(address, None)
            if len(self._lost) >= _MAX_LOST_ADDRESSES:
                # At random among the older, so that some of a long partition's addresses last.
                older = self.addresses[_MAX_LOST_ADDRESSES // 2 :]
                del self._lost[self._endpoint.world.random.choice(older)]
            self._lost[address] = self._turn

    async def run(self) -> None:
        while True:
            await self._pace.wait()
            if not self._geometry.neighbours():
                self._pace.quicken()
            if self._lost:
                address = self._next()
                with contextlib.suppress(Error):
                    await self._try(address)

    async def on_apart(self, caller: Remote, position: Id) -> bool:
        """Whether we are in an overlay of several hosts that does not include the caller."""
        if not self._has_others_than(caller.id):
            return False
        return (await self._geometry.overlay.owner(position)).id != caller.id

    def _next(self) -> str:
        self._turn += 1
        ranked = enumerate(self.addresses, start=1)
        _, address = max(ranked, key=lambda each: (self._turn - self._lost[each[1]]) / each[0])
        self._lost[address] = self._turn
        return address

    async def _try(self, address: str) -> None:
        timeout = max(0.5, _DISCOVERY_ACK_TIMEOUTS * self._endpoint.timeout(None))
        with trio.move_on_after(timeout) as silence:
            host = await self._endpoint.discover(address)
        if silence.cancelled_caught or not await self._reachability.may_merge_with(host):
            return
        if await self._is_of_another_overlay(host):
            await self._merge_notices.announce(host)  # while each table still has only its own side
        geometry = self._geometry
        owner = await geometry.overlay.owner(geometry.position(geometry.me), via=host)
        if owner.id != geometry.me.id:
            await geometry.merge(owner)
            self._pace.hurry()
        self._lost.pop(address, None)

    async def _is_of_another_overlay(self, host: Contact) -> bool:
        position = self._geometry.position(self._geometry.me)
        rpc = self._endpoint.rpc
        return self._has_others_than(host.id) and await rpc.call(host, APART, position)

    def _has_others_than(self, host: Id) -> bool:
        others = (each.id != host for each in self._geometry.neighbours())
        return self._merge_notices.has_company and any(others)
