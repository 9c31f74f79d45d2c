"""The experiments that start from a converged overlay and disturb it once, or not at all."""

import math
import time
from dataclasses import dataclass

import trio

from ringway import Unavailable
from ringway.inspection import Internals
from ringway.testing import Swarm
from ringway_overlay.world import open_nursery
from ringway_tools.gauges import peak_memory
from ringway_tools.lab.lookup_figures import (
    CONVERGED,
    CORRECT,
    HOP_SHARES,
    MEAN_HOPS,
    MEAN_TIMEOUTS,
    P99_HOPS,
    STRETCH,
)
from ringway_tools.lab.setup import Bench, Experiment
from ringway_tools.lab.tally import Tally, describe_tables
from ringway_tools.lab.traffic import Meter
from ringway_tools.lab.view import (
    BYTES_PER_PEER,
    DATAGRAMS_PER_PEER,
    HOSTS,
    P50_MS,
    P99_MS,
    Axis,
    Figure,
    View,
)
from ringway_tools.rows import Row

_LONGEST_REPAIR = 600.0
_AT_ONCE_AFTER_FAILURE_ON_UDP = 64


@dataclass(frozen=True)
class Hops(Experiment):
    """Lookups of random keys from random hosts."""

    view = View(HOSTS, (MEAN_HOPS, CORRECT, P99_HOPS, P50_MS, STRETCH), (HOP_SHARES,))

    lookups: int

    async def measure(self, bench: Bench) -> Row:
        tally = Tally(bench)
        # Real peers share one processor, so side by side they would measure each other.
        await _look_up(bench, tally, self.lookups, self.lookups if bench.world else 1)
        return tally.summary() | tally.traffic.rates()


@dataclass(frozen=True)
class Failure(Experiment):
    """A share of the hosts crash at once, and the lookups start in the same instant."""

    view = View(
        Axis("fail", "Share of hosts crashed", "linear"),
        (CORRECT, MEAN_HOPS, MEAN_TIMEOUTS, P99_MS, CONVERGED),
        (HOP_SHARES,),
    )

    lookups: int
    fail: float
    repair: bool

    async def measure(self, bench: Bench) -> Row:
        swarm, hosts = bench.swarm, bench.swarm.peers
        if not self.repair:
            for host in hosts:
                Internals(host).router.freeze()
        count = min(round(self.fail * len(hosts)), len(hosts) - 1)
        await swarm.kill(*bench.random.sample(hosts, count))
        tally, row = Tally(bench), {"converged_s": None}

        async def time_repair() -> None:
            row.update(await _time_to_converge(swarm))

        async with open_nursery() as nursery:
            if self.repair:
                nursery.start_soon(time_repair)
            at_once = self.lookups if bench.world else _AT_ONCE_AFTER_FAILURE_ON_UDP
            await _look_up(bench, tally, self.lookups, at_once)
        return tally.summary() | tally.traffic.rates() | row


@dataclass(frozen=True)
class Partition(Experiment):
    """Some hosts are cut off for a while. Then the time is taken until there is one overlay."""

    view = View(HOSTS, (CONVERGED, CORRECT, MEAN_HOPS), (HOP_SHARES,))

    lookups: int
    split: str  # "even" or "one"
    duration: float

    async def measure(self, bench: Bench) -> Row:
        swarm, hosts = bench.swarm, bench.swarm.peers
        swarm.partition(bench.random.sample(hosts, len(hosts) // 2 if self.split == "even" else 1))
        await trio.sleep(self.duration)
        swarm.heal()
        return await _time_to_converge(swarm) | await Hops(self.lookups).measure(bench)


@dataclass(frozen=True)
class Idle(Experiment):
    """What an overlay costs when nothing happens."""

    view = View(
        HOSTS,
        (
            DATAGRAMS_PER_PEER,
            BYTES_PER_PEER,
            Figure("cpu_share", "One core, all hosts (%)", "share"),
            Figure("peak_memory_mb", "Peak memory (MB)"),
        ),
    )

    warmup: float
    duration: float

    async def measure(self, bench: Bench) -> Row:
        await trio.sleep(self.warmup)
        meter, began = Meter(bench.swarm), time.process_time()
        await trio.sleep(self.duration)
        return {
            **meter.rates(),
            "cpu_share": round((time.process_time() - began) / self.duration, 4),
            "peak_memory_mb": round(peak_memory()),
            **describe_tables(bench.swarm.peers),
        }


async def _look_up(bench: Bench, tally: Tally, count: int, at_once: int) -> None:
    hosts, waiting = bench.swarm.peers, iter(range(count))

    async def look_up() -> None:
        for _ in waiting:
            await tally.look_up(bench.random.choice(hosts))

    async with open_nursery() as nursery:
        for _ in range(at_once):
            nursery.start_soon(look_up)


async def _time_to_converge(swarm: Swarm) -> Row:
    began = trio.current_time()
    try:
        await swarm.settle(_LONGEST_REPAIR)
    except Unavailable:
        return {"converged_s": math.inf}
    return {"converged_s": round(trio.current_time() - began, 1)}
