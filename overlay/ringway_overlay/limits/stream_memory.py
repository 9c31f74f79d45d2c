"""The memory that one stream takes from its tenant's share. Pure.

A large message gets credit only once there is room for all of it, so that many cannot each stick
halfway. Credit for reading ahead is not reserved, as most is never used: it counts on arrival.
"""

from dataclasses import dataclass

from ringway_overlay.limits.errors import Busy
from ringway_overlay.limits.tenants import LinkMeter

INITIAL_CREDIT = 64 << 10  # bytes that a new stream may carry before its reader grants more
WINDOW = 1 << 20  # how far a sender may run ahead of a reader
STREAM_WEIGHT = 8 << 10  # roughly what Python spends on a stream and its handler
SMALL_MESSAGE = INITIAL_CREDIT  # a message that needs no reservation
FREE_BYTES = 4 << 10  # may be in flight in each direction, however full the share is

_FIRST_BYTES = INITIAL_CREDIT * 9 // 8  # with the overhead of pieces that come out of order
_WIDE_BELOW, _AHEAD_BELOW = 0.25, 0.5  # portions of the share for incoming bytes
_DEBT_FOR_LARGE = 0.5  # seconds of work: past it, a large message waits to be decoded


@dataclass(slots=True)
class StreamMemory:
    """What one stream on a client's link holds, as charged to the tenant's quotas."""

    _meter: LinkMeter
    _weight: int = 0  # `STREAM_WEIGHT`, if the client opened the stream
    starved: bool = False  # the next message must wait for room
    unacked: int = 0
    _reading: int = 0  # the size of the next message, if it is small
    _reserved: int = 0  # the room held for the next message, if it is large
    _kept: int = 0  # a large request, while its handler runs
    _stream: int = 0  # as charged to the tenant's quota of streams
    _incoming: int = 0  # as charged to its quota of incoming bytes

    def window_for(self, size: int, *, arrived: bool) -> int:
        """How far the sender may run past a message that is to be read, unless `starved`."""
        meter = self._meter
        incoming = meter.accounts.incoming
        window = WINDOW if incoming.allows(meter.tenant, 0, _WIDE_BELOW) else INITIAL_CREDIT
        if size <= SMALL_MESSAGE:
            self._reading = size
        elif arrived:
            self.starved = meter.work_left < -_DEBT_FOR_LARGE
        elif self._reserved:
            return self._reserved - size
        else:
            self.starved = not incoming.allows(meter.tenant, size + window - self._incoming)
            self._reserved = 0 if self.starved else size + window
        return window

    def on_read(self) -> None:
        self._reading = self._reserved = 0

    def keep(self, weight: int) -> None:
        """Count a decoded request until the stream ends."""
        accounts, tenant = self._meter.accounts, self._meter.tenant
        if weight <= SMALL_MESSAGE and accounts.streams.allows(tenant, weight):
            self._weight += weight
        elif weight > SMALL_MESSAGE and accounts.incoming.allows(tenant, weight):
            self._kept = weight
        else:
            raise Busy("the peer is busy: it holds too many requests of this ticket's clients")

    def update(self, unread: int) -> bool:
        """Charge what is held now. Return whether the share has room for what that adds."""
        accounts, tenant = self._meter.accounts, self._meter.tenant
        first = min(unread, _FIRST_BYTES + self._reading)
        stream = self._weight + first
        incoming = self._kept + max(self._reserved, unread - first)
        fits = True
        if more := stream - self._stream:
            fits = more < 0 or unread <= FREE_BYTES or accounts.streams.allows(tenant, more)
            accounts.streams.add(tenant, more)
        if more := incoming - self._incoming:
            fits &= more < 0 or accounts.incoming.allows(tenant, more, _AHEAD_BELOW)
            accounts.incoming.add(tenant, more)
        self._stream, self._incoming = stream, incoming
        return fits

    def may_send(self, size: int, portion: float) -> bool:
        meter = self._meter
        is_free = self.unacked + size <= FREE_BYTES
        return is_free or meter.accounts.outgoing.allows(meter.tenant, size, portion)

    def add_unacked(self, size: int) -> None:
        self.unacked += size
        self._meter.accounts.outgoing.add(self._meter.tenant, size)

    def close(self) -> None:
        accounts, tenant = self._meter.accounts, self._meter.tenant
        accounts.streams.add(tenant, -self._stream)
        accounts.incoming.add(tenant, -self._incoming)
        accounts.outgoing.add(tenant, -self.unacked)
