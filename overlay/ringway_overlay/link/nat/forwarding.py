"""Forwarding by a host, for peers that cannot reach each other: TURN's job, without its state.

The sender seals the datagram again for its link to the host, behind the id of the peer that the
datagram is for. The host, which cannot read the inner datagram, swaps that id for the sender's and
sends it down its link to that peer. So a host keeps no state, serves only members, and sends no
more than it was sent.
"""

import contextlib
import heapq
import math
from collections.abc import Iterable

import trio

from ringway_overlay.errors import Error, Malformed
from ringway_overlay.identity import KEY_SIZE, Id
from ringway_overlay.link.cache import LinkCache
from ringway_overlay.link.contact import Contact, Via
from ringway_overlay.link.datagrams import DatagramKind
from ringway_overlay.link.link import Link, LinkOwner
from ringway_overlay.link.paths import ForwardedPath, NetworkPath
from ringway_overlay.world import Address

_HOSTS_PER_TRY, _MAX_HOSTS = 2, 12  # more hosts are asked to forward at each try, up to a limit
_RANKING_TTL = 1.0  # seconds for which the list of hosts last heard from is reused
_HANDSHAKE_KINDS = frozenset({DatagramKind.HELLO, DatagramKind.FINISH})  # costly for their receiver


class Forwarder:
    """All three parts in forwarding: the sender's, the host's and the receiver's."""

    def __init__(self, owner: LinkOwner, links: LinkCache) -> None:
        self._links = links
        self._auth = owner.auth
        self._traffic = owner.traffic
        self._connect = owner.connect
        self._random = owner.world.random
        self._ranking: list[Via] = []
        self._ranked_at = -math.inf

    def send(self, datagram: bytes, forwarded: ForwardedPath) -> None:
        if link := self._links.direct_to(forwarded.via.id):
            self._traffic.forwarded_sent += 1
            link.send_sealed(DatagramKind.FORWARD, bytes(forwarded.peer) + datagram, link.path)

    def on_forward(self, origin: Link, content: bytes) -> None:
        if not self._auth.addresses:
            raise Malformed("only a host forwards")
        peer, datagram = _split(content)
        if not (onward := self._links.direct_to(peer)) or onward.has_expired():
            return
        meter, is_handshake = origin.streams.meter, datagram[0] in _HANDSHAKE_KINDS
        if meter and not (meter.may_introduce() if is_handshake else meter.may_forward()):
            self._traffic.throttled += 1
            return
        self._traffic.forwarded_for_others += 1
        onward.send_sealed(DatagramKind.FORWARDED, bytes(origin.remote.id) + datagram, onward.path)

    def on_forwarded(self, link: Link, content: bytes) -> tuple[bytes, ForwardedPath]:
        if not link.remote.is_host:
            raise Malformed("only a host forwards")
        peer, datagram = _split(content)
        self._traffic.forwarded_received += 1
        return datagram, ForwardedPath(Via.of(link.remote.contact), peer)

    def first_hop(self, path: NetworkPath) -> Address | None:
        if isinstance(path, ForwardedPath) and (link := self._links.direct_to(path.via.id)):
            path = link.path
        return None if isinstance(path, ForwardedPath) else path

    def needs_link(self, via: Via) -> bool:
        return via.id != self._auth.id and not self._links.newest_to(via.id)

    async def open(self, via: Via, peer: Id) -> ForwardedPath | None:
        """Link to a host, if need be, to go through it."""
        if self.needs_link(via):
            with contextlib.suppress(Error):
                await self._connect(Contact(via.id, via.addresses))
        return self._path_through(via, peer)

    def forwarded_paths(self, peer: Id, vias: Iterable[Via], tries: int) -> list[ForwardedPath]:
        """Paths through those `vias` that we are linked to, then through the hosts last heard.

        Peers that have business with each other met at the same hosts, so one of those will do.
        """
        hosts = [*vias, *self._last_heard()[: _HOSTS_PER_TRY * tries]]
        return list(dict.fromkeys(filter(None, (self._path_through(via, peer) for via in hosts))))

    def likely_paths(self, peer: Id, vias: Iterable[Via]) -> list[ForwardedPath]:
        """The best of the `forwarded_paths`, and one at random, so that all get a turn in time."""
        paths = self.forwarded_paths(peer, vias, _MAX_HOSTS)
        return [paths[0], self._random.choice(paths[1:])] if len(paths) > 1 else paths

    def _path_through(self, via: Via, peer: Id) -> ForwardedPath | None:
        link = self._links.direct_to(via.id)
        if link and link.remote.is_host and via.id not in (peer, self._auth.id):
            return ForwardedPath(Via.of(link.remote.contact), peer)
        return None

    def _last_heard(self) -> list[Via]:
        """The hosts last heard from. The scan is cached, as many links may stall at once."""
        if (now := trio.current_time()) > self._ranked_at + _RANKING_TTL:
            hosts = (link for link in self._links if link.remote.is_host)
            latest = heapq.nlargest(_MAX_HOSTS, hosts, key=lambda link: link.connection.last_heard)
            self._ranking = list(dict.fromkeys(Via.of(link.remote.contact) for link in latest))
            self._ranked_at = now
        return self._ranking


def _split(content: bytes) -> tuple[Id, bytes]:
    if len(content) <= KEY_SIZE:
        raise Malformed("a forwarded datagram is cut short")
    return Id.from_bytes(content[:KEY_SIZE]), content[KEY_SIZE:]
