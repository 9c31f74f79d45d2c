"""One workload under each way to route events.

A run has three windows of fixed length: nothing happens, then everyone advertises or subscribes,
then events flow. All traffic in a window counts, so the overlay's upkeep is in every strategy's
figures alike, and the first window shows how much that is.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import trio

from ringway import Peer, Statistics
from ringway.content import Selector
from ringway.testing import Deliveries, Trees
from ringway_overlay.tasks import open_background
from ringway_tools.lab.experiment import Environment, Experiment
from ringway_tools.lab.pubsub.brokers import BASELINES, Broker, start_brokers
from ringway_tools.lab.pubsub.checker import CHECKS, PubsubChecker, in_ms, latencies
from ringway_tools.lab.pubsub.workload import Source, draw_interest, median_audience
from ringway_tools.lab.traffic import TrafficMeter
from ringway_tools.lab.view import P50_MS, P99_MS, Axis, Figure, Presentation
from ringway_tools.rows import Row

STRATEGIES = (*BASELINES, "adverts", "covering")

_DRAIN_TIME = 1.0  # of the last window, for the last events to arrive


@dataclass(frozen=True)
class Routing(Experiment):
    """The traffic, load and state that one routing strategy needs for the workload."""

    view = Presentation(
        Axis("strategy", "Strategy", "bars"),
        (
            Figure("copies", "Copies of events sent", "count"),
            Figure("datagrams", "Datagrams while events flow", "count"),
            Figure("bytes", "Bytes while events flow", "count", plotted=False),
            Figure("setup_datagrams", "Datagrams while subscribing", "count"),
            Figure("setup_bytes", "Bytes while subscribing", "count", plotted=False),
            Figure("idle_datagrams_s", "Datagrams a second when idle", plotted=False),
            Figure("state", "Filters and leases, all hosts", "count"),
            Figure("largest_state", "Filters and leases, fullest host", "count"),
            Figure("filters", "Filters in forwarding tables", "count", plotted=False),
            Figure("tracked", "Subscriptions answered for", "count", plotted=False),
            Figure("busiest_copies", "Copies sent, busiest host", "count"),
            Figure("busiest_bytes", "Bytes in and out, busiest host", "count"),
            P50_MS,
            P99_MS,
            *CHECKS,
        ),
        upright=True,
    )

    strategy: str
    publishers: int
    subscribers: int
    rate: float
    warmup: float
    duration: float

    @property
    def trees(self) -> Trees:
        return Trees(covering=self.strategy != "adverts")

    async def measure(self, env: Environment) -> Row:
        swarm, random, checker = env.swarm, env.random, PubsubChecker(strict=True)
        # The first host has no role, so that it can be a server and nothing else.
        chosen = random.sample(range(1, len(swarm.peers)), self.publishers + self.subscribers)
        sources = {chosen.pop(): Source.draw(random) for _ in range(self.publishers)}
        interests = {place: draw_interest(random) for place in chosen}

        meter = TrafficMeter(swarm)
        await trio.sleep(self.warmup)
        idle_datagrams, idle_bytes = meter.sent()

        async with open_background() as nursery:
            meter, start = TrafficMeter(swarm), trio.current_time() + self.warmup
            nodes, end = await self._deploy(swarm.peers), start + self.duration
            for place, source in sources.items():
                nursery.start_soon(
                    source.play, checker.deliveries, nodes[place], self.rate, start, end
                )
            for place, interest in interests.items():
                delay = random.uniform(0, self.warmup / 2)
                nursery.start_soon(_read_after, delay, checker.deliveries, nodes[place], interest)
            await trio.sleep_until(start)
            setup_datagrams, setup_bytes = meter.sent()

            before = [node.statistics() for node in nodes]
            await trio.sleep_until(end + _DRAIN_TIME)
            after = [node.statistics() for node in nodes]
            verdict, checks = await checker.conclude(nodes[place] for place in sources)
        return {
            "median_audience": median_audience(list(sources.values()), list(interests.values())),
            "idle_datagrams_s": round(idle_datagrams / self.warmup, 1),
            "idle_bytes_s": round(idle_bytes / self.warmup, 1),
            "setup_datagrams": setup_datagrams,
            "setup_bytes": setup_bytes,
            **_load(before, after),
            **_state(after),
            **latencies(in_ms(verdict.timings)),
            **checks,
        }

    async def _deploy(self, hosts: list[Peer]) -> Sequence[Peer | Broker]:
        scheme = BASELINES.get(self.strategy)
        return await start_brokers(scheme, hosts) if scheme else hosts


async def _read_after(
    delay: float, deliveries: Deliveries, node: Peer | Broker, interest: Selector
) -> None:
    await trio.sleep(delay)
    await deliveries.read(node, interest.pattern.text, interest.where)


def _load(before: Sequence[Statistics], after: Sequence[Statistics]) -> Row:
    hosts = list(zip(before, after, strict=True))
    copies = [new.events_sent - old.events_sent for old, new in hosts]
    sent = [new.bytes_sent - old.bytes_sent for old, new in hosts]
    received = [new.bytes_received - old.bytes_received for old, new in hosts]
    return {
        "copies": sum(copies),
        "datagrams": sum(new.datagrams_sent - old.datagrams_sent for old, new in hosts),
        "bytes": sum(sent),
        "busiest_copies": max(copies),
        "busiest_bytes": max(map(sum, zip(sent, received, strict=True))),
    }


def _state(hosts: Sequence[Statistics]) -> Row:
    entries = [host.filters_held + host.leases_held for host in hosts]
    return {
        "state": sum(entries),
        "largest_state": max(entries),
        "filters": sum(host.filters_held for host in hosts),
        "leases": sum(host.leases_held for host in hosts),
        "tracked": sum(host.subscriptions_tracked for host in hosts),
    }
