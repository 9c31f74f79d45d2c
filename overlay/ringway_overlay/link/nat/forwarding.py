"""Datagrams that go round by a host, for peers that cannot reach each other.

The datagram, which the host cannot read, is sealed again for the link to the host, behind the id of
the peer that it is for. The host swaps that id for the sender's, and sends it down its link to that
peer. So it keeps no state, serves only members, and sends no more than it was sent.
"""

import contextlib
import heapq
import math
from collections.abc import Awaitable, Callable, Iterable

import trio

from ringway_overlay.errors import Error, Malformed
from ringway_overlay.identity import KEY_SIZE, Id
from ringway_overlay.link.cache import LinkCache
from ringway_overlay.link.contact import Contact, Via
from ringway_overlay.link.datagrams import DatagramKind
from ringway_overlay.link.handshake.payload import Authenticator
from ringway_overlay.link.link import Link
from ringway_overlay.link.paths import ForwardedPath, NetworkPath
from ringway_overlay.link.traffic import Traffic
from ringway_overlay.world import Address

_HOSTS_PER_TRY, _MAX_HOSTS = 2, 12
_RANKING_TTL = 1.0
_HANDSHAKE_KINDS = frozenset({DatagramKind.HELLO, DatagramKind.FINISH})  # for their receiver


class Forwarder:
    def __init__(
        self,
        links: LinkCache,
        authenticator: Authenticator,
        traffic: Traffic,
        connect: Callable[[Contact], Awaitable[Link]],
    ) -> None:
        self._links = links
        self._authenticator = authenticator
        self._traffic = traffic
        self._connect = connect
        self._ranking: list[Via] = []
        self._ranked_at = -math.inf

    def send(self, datagram: bytes, forwarded: ForwardedPath) -> None:
        if link := self._links.direct_to(forwarded.via.id):
            self._traffic.forwarded_sent += 1
            link.send_sealed(DatagramKind.FORWARD, bytes(forwarded.peer) + datagram, link.path)

    def on_forward(self, origin: Link, content: bytes) -> None:
        if not self._authenticator.addresses:
            raise Malformed("only a host forwards")
        peer, datagram = _split(content)
        if not (onward := self._links.direct_to(peer)) or onward.has_expired():
            return
        meter = origin.streams.meter
        if meter and not (
            meter.may_introduce() if datagram[0] in _HANDSHAKE_KINDS else meter.may_forward()
        ):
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
        return via.id != self._authenticator.id and not self._links.newest_to(via.id)

    async def open(self, via: Via, peer: Id) -> ForwardedPath | None:
        """Link to a host, if need be, to go through it."""
        if self.needs_link(via):
            with contextlib.suppress(Error):
                await self._connect(Contact(via.id, via.addresses))
        return self._path_through(via, peer)

    def forwarded_paths(self, peer: Id, vias: Iterable[Via], tries: int) -> list[ForwardedPath]:
        """Through those of these hosts that we are linked to, and then through the last heard.

        Peers that have business with each other met at the same hosts, so one of those will do.
        """
        hosts = [*vias, *self._last_heard()[: _HOSTS_PER_TRY * tries]]
        return list(dict.fromkeys(filter(None, (self._path_through(via, peer) for via in hosts))))

    def _path_through(self, via: Via, peer: Id) -> ForwardedPath | None:
        link = self._links.direct_to(via.id)
        if link and link.remote.is_host and via.id not in (peer, self._authenticator.id):
            return ForwardedPath(Via.of(link.remote.contact), peer)
        return None

    def _last_heard(self) -> list[Via]:
        """Remembered for a moment, since it takes a scan, and many links may stall at once."""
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
