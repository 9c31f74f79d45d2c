"""Sorts the datagrams that arrive to links and handshakes."""

from collections.abc import Iterable, Sequence

import trio

from ringway_overlay.errors import Denied, Malformed
from ringway_overlay.link import cipher, resets
from ringway_overlay.link.callbacks import Callbacks
from ringway_overlay.link.datagrams import BODY, Kind
from ringway_overlay.link.dialer import Dialer
from ringway_overlay.link.failures import Unreachable, reason_for
from ringway_overlay.link.forwarding import Forwarding
from ringway_overlay.link.gate import Gate
from ringway_overlay.link.greeting import Greeter
from ringway_overlay.link.link import Link, Owner
from ringway_overlay.link.punching import Punching
from ringway_overlay.link.roaming import Roaming
from ringway_overlay.link.table import LinkTable
from ringway_overlay.link.traffic import count_error
from ringway_overlay.link.trials import Challenge, Echo, Invitation, read_probe
from ringway_overlay.link.ways import Detour, Way

Datagrams = Sequence[tuple[bytes, Way]]

_PACKET = int(Kind.PACKET)
_WRAPPERS = frozenset({Kind.FORWARD, Kind.FORWARDED})
_SEALED = _WRAPPERS | {_PACKET, Kind.PATH, Kind.QUESTION, Kind.ANSWER}


class Switchboard:
    def __init__(
        self,
        owner: Owner,
        links: LinkTable,
        gate: Gate,
        dialer: Dialer,
        greeter: Greeter,
        forwarding: Forwarding,
        roaming: Roaming,
        callbacks: Callbacks,
    ) -> None:
        self.closed = False
        self.last_forgot = trio.current_time()  # a new process has just forgotten every link
        self._links = links
        self._gate = gate
        self._dialer = dialer
        self._greeter = greeter
        self._forwarding = forwarding
        self._roaming = roaming
        self._punching = Punching(owner, greeter, roaming, forwarding)
        self._callbacks = callbacks
        self._owner = owner
        self._traffic = owner.traffic
        self._unwrapped: list[tuple[bytes, Way]] = []

    def receive(self, batch: Datagrams) -> None:
        self._traffic.datagrams_received += len(batch)
        for datagram, _ in batch:
            self._traffic.bytes_received += len(datagram)
        self.sort(batch)

    def sort(self, batch: Datagrams) -> None:
        self._sort(batch)
        if self._unwrapped:
            unwrapped, self._unwrapped = self._unwrapped, []
            for link in self._sort(unwrapped):
                self._punching.on_forwarded(link)

    def _sort(self, batch: Datagrams) -> Iterable[Link]:
        now = trio.current_time()
        touched: dict[Link, bool] = {}  # and whether by a packet
        for datagram, source in batch:
            try:
                link = self._links.by_link_id.get(datagram[1:BODY])
                if not link or datagram[0] not in _SEALED:
                    if not self.closed:
                        self._on_other(datagram, source, now)
                elif (meter := link.streams.meter) and now < meter.muted_until:
                    self._traffic.throttled += 1
                else:
                    touched[link] = datagram[0] == _PACKET or touched.get(link, False)
                    self._on_sealed(link, datagram, source, now)
            except (Malformed, Denied) as error:
                count_error(self._traffic, error)
        for link, may_have_more_to_send in touched.items():
            if may_have_more_to_send:
                link.flush()
        return touched

    def _on_sealed(self, link: Link, datagram: bytes, source: Way, now: float) -> None:
        kind = datagram[0]
        if kind in _WRAPPERS and isinstance(source, Detour):
            raise Malformed("a datagram is forwarded only once")
        plaintext = link.connection.open(datagram)
        if plaintext is None:
            self._traffic.replayed += 1
            return
        if link.has_expired():
            return
        try:
            if kind == _PACKET:
                link.receive(plaintext, now)
            else:
                link.connection.last_heard = now
                self._on_errand(link, kind, plaintext, source)
        except Malformed as error:
            link.close(
                reason_for(error), str(error), Unreachable(f"{link.remote.contact}: {error}")
            )
            raise
        if source != link.address and not link.error:
            self._roaming.on_stray(link, source)

    def _on_errand(self, link: Link, kind: int, content: bytes, source: Way) -> None:
        """What is sealed like a packet, but is no part of the link's streams."""
        if kind == Kind.QUESTION:
            self._owner.on_request(link, content)
        elif kind == Kind.ANSWER:
            self._owner.on_reply(link, content)
        elif kind == Kind.FORWARD:
            self._forwarding.on_forward(link, content)
        elif kind == Kind.FORWARDED:
            self._unwrapped.append(self._forwarding.on_forwarded(link, content))
        else:
            match probe := read_probe(content):
                case Challenge():
                    self._roaming.on_challenge(link, probe, source)
                case Echo():
                    self._roaming.on_echo(link, probe)
                case Invitation():
                    self._punching.on_invitation(link, probe)

    def _on_other(self, datagram: bytes, source: Way, now: float) -> None:
        match datagram[0] if datagram else None:
            case Kind.HELLO:
                self._gate.on_hello(datagram, source)
            case Kind.RESET if len(datagram) == resets.SIZE:
                self._on_reset(datagram, now)
            case Kind.CALLBACK if self._callbacks.take(datagram):
                pass
            case _ if not self._greeter.is_link_id(datagram[1:BODY]):
                raise Malformed("a datagram from a stranger")
            case Kind.COOKIE:
                self._dialer.on_cookie(datagram, source)
            case Kind.WELCOME:
                self._dialer.on_welcome(datagram, source)
            case Kind.FINISH:
                self._gate.on_finish(datagram)
            case kind if kind in _SEALED and len(datagram) >= cipher.OVERHEAD:
                self._on_stray_packet(datagram, source, now)
            case _:
                raise Malformed("a datagram of no known form")

    def _on_stray_packet(self, packet: bytes, source: Way, now: float) -> None:
        link_id = packet[1:BODY]
        if link_id in self._gate:
            self._gate.hold(packet)
        elif link_id not in self._dialer:  # that RESET could be kept, to end the link once it is up
            notice = resets.Notice(cipher.counter_of(packet), now - self.last_forgot)
            self._owner.transmit(notice.seal(self._greeter.reset_token(link_id)), source)

    def _on_reset(self, datagram: bytes, now: float) -> None:
        if link := self._links.by_reset_handle.get(datagram[1:BODY]):
            link.on_reset(datagram, now)
            # A second link to that peer is likely as stale, and a retry would pick it.
            self._links.release(link.remote.id)
