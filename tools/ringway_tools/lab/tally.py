"""Judging lookups by global knowledge, and summing them up."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random

import trio

from ringway import Id, Peer, Route, Unavailable
from ringway.testing import Swarm
from ringway_overlay.identity import BITS


@dataclass
class Tally:
    failed: int = 0
    wrong: int = 0
    routes: list[Route] = field(default_factory=list)  # of the correct ones, as are the times
    seconds: list[float] = field(default_factory=list)

    async def look_up(self, swarm: Swarm, origin: Peer, random: Random) -> None:
        key, began = Id(random.getrandbits(BITS)), trio.current_time()
        try:
            route = await origin.lookup(key)
        except Unavailable:
            self.failed += 1
            return
        took = trio.current_time() - began
        if route.owner == swarm.owner(key):
            self.routes.append(route)
            self.seconds.append(took)
        else:
            self.wrong += 1

    def summary(self) -> dict[str, object]:
        lookups = self.failed + self.wrong + len(self.routes)
        hops, ms = [route.hops for route in self.routes], [1000 * each for each in self.seconds]
        return {
            "lookups": lookups,
            "failed": self.failed,
            "wrong": self.wrong,
            "correct": len(self.routes) / lookups,
            "mean_hops": mean(hops),
            "p99_hops": percentile(hops, 99),
            "p50_ms": percentile(ms, 50),
            "p99_ms": percentile(ms, 99),
            "mean_timeouts": mean([route.timeouts for route in self.routes]),
            "messages_per_lookup": mean([2 * route.requests for route in self.routes]),
        }


def mean(values: Sequence[float]) -> float | None:
    return round(statistics.fmean(values), 4) if values else None


def percentile(values: Sequence[float], rank: int) -> float | None:
    return round(sorted(values)[math.ceil(len(values) * rank / 100) - 1], 4) if values else None
