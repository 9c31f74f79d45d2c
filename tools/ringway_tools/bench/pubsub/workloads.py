"""The four pub/sub workloads. Nothing here knows Ringway, so that any library can run them."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

PAYLOAD = 128  # bytes

_SERIAL = 8  # bytes at the start of a payload
_SYMBOLS = ("ACME", "BOLT", "CRUX", "DYNE")
_TOP_PRICE = 100

Event = tuple[dict[str, Any], bytes]  # attributes, and a payload


@dataclass(frozen=True)
class Workload:
    """The events of one benchmark, and the subscribers that must get them."""

    name: str
    events: int
    subscribers: int = 1  # which share one process
    rate: float | None = None  # events a second; or else as fast as they are taken
    selective: bool = False
    also_batched: bool = False

    def generate(self) -> list[Event]:
        """The same events each time. Each carries its serial number."""
        serials = range(self.events)
        if not self.selective:
            return [({}, n.to_bytes(_SERIAL).ljust(PAYLOAD, b".")) for n in serials]
        random = Random(0)
        quotes = ((n, random.choice(_SYMBOLS), random.random() * _TOP_PRICE) for n in serials)
        return [({"symbol": s, "price": price, "volume": n}, b"") for n, s, price in quotes]

    def serial(self, attributes: dict[str, Any], payload: bytes) -> int:
        return attributes["volume"] if self.selective else int.from_bytes(payload[:_SERIAL])

    def prices(self, subscriber: int) -> tuple[int, int]:
        """What a selective subscriber wants, from the first to below the second: 1% of events."""
        low = subscriber * (_TOP_PRICE // self.subscribers)
        return low, low + _TOP_PRICE // 100

    def expected(self) -> list[Sequence[int]]:
        """The serial numbers that each subscriber must get, in order."""
        if not self.selective:
            return [range(self.events)] * self.subscribers
        prices = [attributes["price"] for attributes, _ in self.generate()]
        ranges = map(self.prices, range(self.subscribers))
        return [[n for n, p in enumerate(prices) if low <= p < high] for low, high in ranges]


WORKLOADS = {
    each.name: each
    for each in (
        Workload("stream", 200_000, also_batched=True),
        Workload("latency", 1_000, rate=200),
        Workload("fan-out", 20_000, subscribers=16),
        Workload("selective", 100_000, subscribers=16, selective=True, also_batched=True),
    )
}
