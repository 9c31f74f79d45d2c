"""The bounded cache of an endpoint's links."""

import heapq
from collections.abc import Collection, Iterator

from ringway_overlay.access import Chain
from ringway_overlay.identity import Id
from ringway_overlay.limits.errors import Busy
from ringway_overlay.limits.quota import Quota
from ringway_overlay.link.contact import Remote
from ringway_overlay.link.errors import RENEWED, Reset
from ringway_overlay.link.link import Link

MAX_LINKS = 4096  # past which the longest-idle links are evicted
MAX_PER_TENANT, MAX_FOR_CLIENTS = 2048, 8192  # links: of one tenant, and of all clients
MAX_PER_KEY = 4  # of a client: both sides may dial at once, and again after a renewal
IDLE_TIMEOUT = 600.0  # or each client that ever crashed would keep its place in the cache

_SWEEP_INTERVAL = 60.0  # seconds between scans for links that have passed IDLE_TIMEOUT
_RIGHTS_PER_LINK = 256  # characters, which take about a link's memory once they are parsed


class LinkCache:
    """An endpoint's links, by link id and by peer. Only idle links are ever evicted."""

    def __init__(self) -> None:
        self.by_link_id: dict[bytes, Link] = {}
        self.by_reset_handle: dict[bytes, Link] = {}
        self.outdated: set[Link] = set()  # made with a capability that we have since renewed
        self._by_peer: dict[Id, list[Link]] = {}  # two, where both sides dialled at once
        self._clients = Quota(MAX_PER_TENANT, MAX_FOR_CLIENTS)
        self._sweep_due = 0.0

    def __iter__(self) -> Iterator[Link]:
        return iter(list(self.by_link_id.values()))

    @property
    def peers(self) -> int:
        return len(self._by_peer)

    def all_to(self, peer: Id) -> list[Link]:
        return list(self._by_peer.get(peer, ()))

    def newest_to(self, peer: Id) -> Link | None:
        links = self._by_peer.get(peer)
        return links[-1] if links and links[-1] not in self.outdated else None

    def direct_to(self, peer: Id) -> Link | None:
        links = reversed(self._by_peer.get(peer, ()))
        return next((link for link in links if not link.is_forwarded), None)

    def make_room(self, remote: Remote) -> None:
        """Make room for a peer that dials us by evicting its tenant's links, or raise `Busy`."""
        if not (tenant := remote.chain.tenant):
            return
        self._displace(remote)
        weight = _weight(remote.chain)
        if not self._clients.allows(tenant, weight):
            _evict([link for link in self if link.remote.chain.tenant == tenant])
        if not self._clients.allows(tenant, weight):
            raise Busy("the peer is busy: this ticket's clients have their whole share of links")

    def add(self, link: Link) -> None:
        remote = link.remote
        self._displace(remote)
        self._sweep(now=link.connection.last_heard)
        if len(self.by_link_id) >= MAX_LINKS:
            _evict(list(self))
        self.by_link_id[link.local_id] = self.by_reset_handle[link.reset_handle] = link
        self._by_peer.setdefault(remote.id, []).append(link)
        if tenant := remote.chain.tenant:
            self._clients.add(tenant, _weight(remote.chain))

    def release(self, peer: Id) -> None:
        for link in self.all_to(peer):
            if link.idle:
                link.evict()

    def remove(self, link: Link) -> None:
        del self.by_link_id[link.local_id]
        self.outdated.discard(link)
        if self.by_reset_handle.get(link.reset_handle) is link:
            del self.by_reset_handle[link.reset_handle]
        links = self._by_peer[link.remote.id]
        links.remove(link)
        if not links:
            del self._by_peer[link.remote.id]
        if tenant := link.remote.chain.tenant:
            self._clients.add(tenant, -_weight(link.remote.chain))

    def _sweep(self, now: float) -> None:
        """Evict silent links. Only `add` calls this, since only `add` makes the cache grow."""
        if now >= self._sweep_due:
            self._sweep_due = now + _SWEEP_INTERVAL
            for link in self:
                if link.idle and link.connection.last_heard < now - IDLE_TIMEOUT:
                    link.evict()

    def _displace(self, remote: Remote) -> None:
        for old in self.all_to(remote.id):
            if old.remote.incarnation != remote.incarnation:
                old.fail(Reset(f"peer {remote.contact} restarted"))
        if remote.chain.tenant and len(links := self.all_to(remote.id)) >= MAX_PER_KEY:
            detail = "the link made way for a newer one with the same key"
            links[0].close(RENEWED, detail, Reset(detail))


def _evict(links: Collection[Link]) -> None:
    """Drop the longest-idle links: many at once, since finding them takes a scan."""
    idle = (link for link in links if link.idle)
    count = max(1, len(links) // 8)
    for link in heapq.nsmallest(count, idle, key=lambda link: link.connection.last_heard):
        link.evict()


def _weight(chain: Chain) -> int:
    """One link, and more for the rights that clients wrote themselves."""
    below = chain.grants[chain.ids.index(chain.tenant) + 1 :]
    return 1 + sum(len(right) + 1 for grant in below for right in grant.rights) // _RIGHTS_PER_LINK
