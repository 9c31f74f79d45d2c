"""The responder's side of handshakes.

It never sends unprompted: each WELCOME answers one HELLO, and is at most three times its size
unless a cookie has proved the address. It has no timers: old half-open handshakes are dropped
as new ones arrive.
"""

import hmac
from collections.abc import Callable

import trio

from ringway_overlay import codec
from ringway_overlay.errors import Denied, Malformed
from ringway_overlay.link import aead, cipher
from ringway_overlay.link.contact import Remote
from ringway_overlay.link.datagrams import (
    BASE_SIZE,
    BODY,
    HELLO_SIZE,
    MAC_SIZE,
    NO_COOKIE,
    Kind,
    in_pieces,
    mac,
)
from ringway_overlay.link.failures import BUSY, Busy, Unreachable
from ringway_overlay.link.frames import Close, Packet
from ringway_overlay.link.greeting import Agreement, Greeter, Greeting
from ringway_overlay.link.half_open import HalfOpen, HalfOpenTable, Hello
from ringway_overlay.link.link import Owner
from ringway_overlay.link.recovery import MAX_BACKOFF
from ringway_overlay.link.traffic import Traffic
from ringway_overlay.link.turnstile import (
    COST_PER_BYTE,
    FINISH_COST,
    HELLO_COST,
    Turnstile,
    source_of,
)
from ringway_overlay.link.vetting import notice_of
from ringway_overlay.link.ways import Way, describe, overhead_of
from ringway_overlay.packing import pack

COOKIES_FROM = 64  # half-open handshakes

_COOKIE_PERIOD = 60.0
_MAX_EARLY_PACKETS = 4
_WELCOME_OVERHEAD = BODY + 2 + 2 * aead.KEY_SIZE + 2 * aead.TAG_SIZE


class Gate:
    def __init__(
        self,
        owner: Owner,
        greeter: Greeter,
        traffic: Traffic,
        make_room: Callable[[Remote], None],
        establish: Callable[[Agreement, list[bytes]], None],
    ) -> None:
        self._owner = owner
        self._greeter = greeter
        self._traffic = traffic
        self._make_room = make_room
        self._establish = establish
        self._cookie_key = owner.world.secret(aead.KEY_SIZE)
        self._table = HalfOpenTable()
        self._turnstile = Turnstile()

    def __contains__(self, link_id: bytes) -> bool:
        return link_id in self._table.by_link_id

    def on_hello(self, datagram: bytes, address: Way) -> None:
        signed, tag = datagram[:-MAC_SIZE], datagram[-MAC_SIZE:]
        if not HELLO_SIZE <= len(datagram) <= BASE_SIZE or not hmac.compare_digest(
            tag, mac(self._greeter.network_key, b"hello", signed)
        ):
            raise Malformed("a HELLO from a stranger")
        now, hello = trio.current_time(), (address, signed[1:BODY])
        self._table.expire(now)
        if half := self._table.by_hello.get(hello) or self._begin(hello, signed[BODY:], now):
            for piece in half.welcome:
                self._owner.transmit(piece, address)
        else:
            self._owner.transmit(
                bytes([Kind.COOKIE]) + hello[1] + self._cookie(hello, now), address
            )

    def on_finish(self, datagram: bytes) -> None:
        """Raises `Denied` for a peer that was refused, after telling it why."""
        link_id = datagram[1:BODY]
        half = self._table.by_link_id.get(link_id)
        if not half or (message := half.pieces.add(datagram)) is None:
            return
        address, now = half.hello[0], trio.current_time()
        source = source_of(address)  # knowing our link id has proved it
        if half.refusal:
            self._owner.transmit(half.refusal, address)
        elif self._turnstile.may_finish(source, now):
            self._turnstile.spend(source, FINISH_COST + COST_PER_BYTE * len(message))
            self._finish(link_id, half, message, now)
        else:
            self._traffic.throttled += 1

    def hold(self, packet: bytes) -> None:
        """Keep a packet for a link that is still half open."""
        half = self._table.by_link_id[packet[1:BODY]]
        if len(half.early) < _MAX_EARLY_PACKETS and len(packet) <= BASE_SIZE:
            half.early.append(packet)

    def clear(self) -> None:
        self._table = HalfOpenTable()

    def _begin(self, hello: Hello, body: bytes, now: float) -> HalfOpen | None:
        """None if it must show a cookie first, or has shown one and must wait its turn."""
        (address, their_id), cookie = hello, body[:MAC_SIZE]
        proven = cookie != NO_COOKIE and any(
            hmac.compare_digest(cookie, self._cookie(hello, now - age))
            for age in (0, _COOKIE_PERIOD)
        )
        source = source_of(address) if proven else None
        crowded = not proven and len(self._table.by_link_id) >= COOKIES_FROM
        if crowded or not self._turnstile.may_begin(source, now):
            self._traffic.throttled += proven
            return None
        self._turnstile.spend(source, HELLO_COST)
        link_id = self._greeter.new_link_id()
        greeting = self._greeter.greet(link_id, address)
        if not proven and len(greeting) + _WELCOME_OVERHEAD + overhead_of(address) > 3 * HELLO_SIZE:
            return None
        fresh = self._greeter.handshake(initiator=False, initiator_id=their_id)
        handshake, _ = fresh.read(body[MAC_SIZE:])
        welcome = in_pieces(Kind.WELCOME, their_id, handshake.write(greeting), overhead_of(address))
        self._table.add(link_id, half := HalfOpen(hello, source, handshake, welcome, now))
        return half

    def _finish(self, link_id: bytes, half: HalfOpen, message: bytes, now: float) -> None:
        handshake, payload = half.handshake.read(message)
        greeting, keys = codec.decode(payload, Greeting), handshake.split()
        address = half.hello[0]

        def refuse(notice: Close) -> None:
            sealer = cipher.Sealer(keys[0], greeting.link_id, now)
            half.refusal = sealer.seal(pack(Packet([notice])), now)
            self._owner.transmit(half.refusal, address)

        try:
            remote = self._greeter.identify(greeting, handshake.remote_static, address)
            version = self._greeter.accept(greeting, remote)
            self._make_room(remote)
        except Unreachable:
            return  # it will repeat its FINISH, and try other hosts meanwhile
        except Busy as error:
            self._traffic.throttled += 1
            refuse(Close(BUSY, str(error)))
            return
        except Denied as error:
            refuse(notice_of(error))
            raise
        self._table.remove(link_id)
        agreement = Agreement(
            remote=remote,
            address=address,
            initiator=False,
            version=version,
            keys=keys,
            local_id=link_id,
            remote_id=greeting.link_id,
            reset_token=greeting.reset_token,
            round_trip=min(now - half.began, MAX_BACKOFF / 3),
        )
        self._establish(agreement, half.early)

    def _cookie(self, hello: Hello, time: float) -> bytes:
        """Good for one handshake, so that a replay cannot use up its address's turns."""
        subject = f"{time // _COOKIE_PERIOD} {describe(hello[0])}"
        return mac(self._cookie_key, b"cookie", hello[1] + subject.encode())
