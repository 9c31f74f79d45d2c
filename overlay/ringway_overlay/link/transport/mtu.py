"""Path MTU discovery: how large a datagram the path carries, found by probing as in RFC 8899.

Only a link that fills its datagrams probes, so the overlay's many quiet links never pay for it.
"""

from dataclasses import dataclass

from ringway_overlay.link.datagrams import BASE_SIZE
from ringway_overlay.link.transport.frames import Ack
from ringway_overlay.link.transport.recovery import SentPacket

# UDP payloads that fit a typical tunnel, Ethernet, jumbo frames, and loopback on macOS and Linux.
_SIZES = (BASE_SIZE, 1350, 1452, 8952, 16_300, 65_000)
_FULL_BEFORE_PROBING = 8  # nearly full datagrams that are sent before each probe
_MAX_PROBES = 3  # losses after which a size is taken to be too large
_FIRST_BACKOFF, _MAX_BACKOFF = 2.0, 600.0  # seconds before probing again after that


@dataclass(slots=True)
class MtuDiscovery:
    """Climbs through `_SIZES`, and falls back to the base size if large packets vanish."""

    overhead: int  # the bytes that forwarding adds: all sizes here include them
    size: int = BASE_SIZE
    _full: int = 0  # datagrams that were nearly full
    _was_last_full: bool = False
    _probe: tuple[int, int] | None = None  # the packet number and size in flight
    _failures: int = 0
    _resume: float = 0.0
    _backoff: float = _FIRST_BACKOFF
    _large_acked: int = -1  # the last packet above the base size that arrived
    _large_lost: int = 0  # how many have vanished since

    def on_sent(self, size: int) -> None:
        self._was_last_full = 4 * size > 3 * self.size
        self._full += self._was_last_full

    def start_probe(self, number: int, now: float) -> int | None:
        """The size that the packet with this number should try, if a probe is due.

        It follows only a full datagram, or a small message would pay for a transfer that is over.
        """
        if not self._was_last_full:
            return None
        if self._full < _FULL_BEFORE_PROBING or self._probe or now < self._resume:
            return None
        self._full = 0
        if self.size == _SIZES[-1]:
            return None
        self._probe = number, _SIZES[_SIZES.index(self.size) + 1]
        return self._probe[1]

    def on_ack(self, ack: Ack, acked: list[SentPacket], now: float) -> None:
        if self.size > BASE_SIZE:
            for packet in acked:
                if packet.size > BASE_SIZE:
                    self._large_acked, self._large_lost = packet.number, 0
        if not self._probe:
            return
        number, size = self._probe
        if ack.covers(number):
            self.size, self._probe, self._failures = size, None, 0
        elif ack.stop > number + _MAX_PROBES:
            self._probe = None
            self._failures += 1
            if self._failures == _MAX_PROBES:
                self._back_off(now)

    def on_lost(self, lost: list[SentPacket], now: float) -> None:
        self._large_lost += sum(p.size > BASE_SIZE and p.number > self._large_acked for p in lost)
        if self._large_lost >= _MAX_PROBES and self.size > BASE_SIZE:
            self.size, self._probe, self._large_lost = BASE_SIZE, None, 0
            self._back_off(now)

    def _back_off(self, now: float) -> None:
        self._failures = 0
        self._resume = now + self._backoff
        self._backoff = min(2 * self._backoff, _MAX_BACKOFF)
