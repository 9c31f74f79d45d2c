"""A simulated NAT, in the terms of RFC 4787. Pure.

It lets in only what comes from an address and port that was lately sent to, and has no hairpinning.
"""

import itertools
import math
from dataclasses import dataclass, field

from ringway_overlay.world.address import Address


@dataclass(slots=True)
class _Mapping:
    inside: Address
    outside: Address
    sent: dict[Address, float] = field(default_factory=dict)  # when last, by destination
    used: float = -math.inf


class Nat:
    """A router's mappings between the addresses behind it and the ports of its own address."""

    def __init__(self, ip: str, *, symmetric: bool, timeout: float) -> None:
        self.ip = ip
        self.symmetric = symmetric  # each destination sees another port, so no hole can be punched
        self.timeout = timeout
        self._outward: dict[tuple[Address, Address | None], _Mapping] = {}
        self._inward: dict[Address, _Mapping] = {}
        self._ports_used: set[int] = set()
        self._spare_ports = itertools.count(10_000)

    def forget(self) -> None:
        """As when it restarts: all behind it appear at new ports."""
        self._outward.clear()
        self._inward.clear()

    def send(self, source: Address, to: Address, now: float) -> Address:
        """The address that a datagram leaves from."""
        key = source, to if self.symmetric else None
        mapping = self._outward.get(key)
        if not mapping or now > mapping.used + self.timeout:
            port = source[1]
            while port in self._ports_used:
                port = next(self._spare_ports)
            self._ports_used.add(port)
            mapping = _Mapping(source, (self.ip, port))
            self._outward[key] = self._inward[mapping.outside] = mapping
        mapping.used = mapping.sent[to] = now
        return mapping.outside

    def admit(self, source: Address, to: Address, now: float) -> Address | None:
        """The address inside that a datagram goes on to, if it is let in."""
        mapping = self._inward.get(to)
        if mapping and now <= mapping.sent.get(source, -math.inf) + self.timeout:
            return mapping.inside
        return None
