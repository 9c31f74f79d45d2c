"""Times the matching index against trying every compiled filter in turn.

The events are a marketplace's orders, and the subscriptions are of nine sorts in equal shares.
A larger market has more shops, customers and products, and narrower ranges, so that an event
matches about ten subscriptions however many there are.
"""

import math
import random
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from ringway.content import Index, Selector

T = TypeVar("T")
R = TypeVar("R")

Event: TypeAlias = tuple[str, dict[str, Any]]

_MATCHES = 10  # subscriptions that an event matches, on average
_MAX_EVENTS = 5000
_MAX_SCANNED = 2_000_000  # filters that the scan tries in all: a few seconds' worth
_MIN_SCANS = 10

_REGIONS = ("eu", "us", "asia", "africa")
_KINDS = ("sale", "rental")
_MAX_PRICE = 1000
_MEAN_DELAY = 100


def measure(subscriptions: int, *, seed: int) -> dict[str, object]:
    """One row of figures. Times are CPU time, and adding includes the analysis of the filter."""
    if subscriptions < 1:
        raise ValueError("there must be at least one subscription")
    market = _Market(random.Random(seed), odds=max(1.0, subscriptions / _MATCHES))
    pairs = [(market.subscription(), number) for number in range(subscriptions)]
    events = [market.event() for _ in range(min(_MAX_EVENTS, 100 + subscriptions))]
    scans = max(_MIN_SCANS, min(len(events), _MAX_SCANNED // subscriptions) // 2)
    index: Index[int] = Index()

    def scan(event: Event) -> list[int]:
        subject, attributes = event
        return [number for selector, number in pairs if selector.matches(subject, attributes)]

    add_us, _ = _timed(lambda pair: index.add(*pair), pairs)
    index_us, counts = _timed(lambda event: len(index.match(*event)), events)
    scan_us, scanned = _timed(scan, events[:scans])
    _check(index, zip(events, scanned, strict=False))
    remove_us, _ = _timed(lambda pair: index.remove(*pair), pairs)
    return {
        "subscriptions": subscriptions,
        "matches_per_event": round(sum(counts) / len(counts), 1),
        "index_us": round(index_us, 1),
        "scan_us": round(scan_us, 1),
        "speedup": round(scan_us / index_us, 1),
        "add_us": round(add_us, 1),
        "remove_us": round(remove_us, 1),
    }


def _timed(step: Callable[[T], R], inputs: Sequence[T]) -> tuple[float, list[R]]:
    """The mean microseconds of a step, and its results."""
    start = time.process_time()
    results = list(map(step, inputs))
    return (time.process_time() - start) / len(inputs) * 1e6, results


def _check(index: Index[int], scanned: Iterable[tuple[Event, list[int]]]) -> None:
    for event, expected in scanned:
        if sorted(index.match(*event)) != expected:
            raise AssertionError(f"the index and the scan disagree on {event}")


class _Market:
    """Makes events, and subscriptions that each match one event in about `odds`."""

    def __init__(self, rng: random.Random, odds: float) -> None:
        self._rng = rng
        self._odds = odds

    def event(self) -> Event:
        rng, region = self._rng, self._rng.choice(_REGIONS)
        return f"orders.{region}.{self._shop()}", {
            "kind": rng.choice(_KINDS),
            "region": region,
            "customer": {"id": self._customer()},
            "product": self._product(),
            "price": rng.uniform(0, _MAX_PRICE),
            "quantity": rng.randint(1, 10),
            "buyer": self._trader(),
            "seller": self._trader(),
            "page": f"/{self._category()}/{rng.randrange(1000)}.html",
            "at": {"x": rng.random(), "y": rng.random()},
            "delay": rng.expovariate(1 / _MEAN_DELAY),
        }

    def subscription(self) -> Selector:
        rng, region = self._rng, self._rng.choice(_REGIONS)
        share = rng.uniform(0.1, 1.9) / self._odds  # of all events; ranges differ in width
        match rng.randrange(9):
            case 0:
                return Selector.parse(f"orders.*.{self._shop()}")
            case 1:
                where = f"price * quantity > {rng.randrange(_MAX_PRICE)}"
                return Selector.parse(f"orders.*.{self._shop()}", where)
            case 2:
                products = ", ".join(f"'{self._product()}'" for _ in range(rng.randint(2, 6)))
                return Selector.parse(f"orders.{region}.*", f"product IN ({products})")
            case 3:
                where = f"region = '{region}' AND customer.id = {self._customer()}"
            case 4:
                band = self._band(share * len(_KINDS), _MAX_PRICE)
                where = f"kind = '{rng.choice(_KINDS)}' AND price {band}"
            case 5:
                side = math.sqrt(share)
                where = f"at.x {self._band(side, 1)} AND at.y {self._band(side, 1)}"
            case 6:
                where = f"delay > {-_MEAN_DELAY * math.log(share)}"
            case 7:
                where = f"page LIKE '/{self._category()}/%' AND page NOT LIKE '%0.html'"
            case _:
                trader = self._trader()
                where = f"buyer = {trader} OR seller = {trader}"
        return Selector.parse("orders.>", where)

    def _band(self, share: float, whole: float) -> str:
        width = min(share, 1) * whole
        low = self._rng.uniform(0, whole - width)
        return f"BETWEEN {low} AND {low + width}"

    def _shop(self) -> str:
        return f"shop{self._one_of(self._odds)}"

    def _product(self) -> str:
        return f"sku-{self._one_of(self._odds)}"

    def _category(self) -> str:
        return f"c{self._one_of(self._odds)}"

    def _customer(self) -> int:
        return self._one_of(self._odds / len(_REGIONS))

    def _trader(self) -> int:
        return self._one_of(self._odds * 2)

    def _one_of(self, count: float) -> int:
        return self._rng.randrange(math.ceil(count))
