"""Running a workload between two processes on a temporary network, and scoring the run."""

import itertools
import time
from typing import Any

import trio

from ringway import Unavailable
from ringway.testing import open_swarm
from ringway_tools.bench.processes import open_side
from ringway_tools.bench.protocol import Api, Job, Report
from ringway_tools.bench.pubsub.workloads import Workload
from ringway_tools.errors import Misdelivered
from ringway_tools.lab.stats import percentile
from ringway_tools.rows import Row

SIDES = "ringway_tools.bench.pubsub.sides"


async def exchange(
    workload: Workload, *, batched: bool, api: Api = "trio", sides: str = SIDES
) -> tuple[Report, Report, float]:
    """What was sent and received, and the CPU time of this process, which is the only host."""
    try:
        async with open_swarm(1) as swarm:
            ticket = swarm.peers[0].invite(allow=["client"], name="bench")
            # In this order, so that each subscription is attached by the time that it is entered.
            async with (
                open_side(sides, Job("publisher", ticket, workload, batched, api)) as publisher,
                open_side(sides, Job("subscribers", ticket, workload, batched, api)) as subscribers,
            ):
                cpu_before = time.process_time()
                await publisher.send()
                sent = await publisher.receive(Report)
                host_cpu = time.process_time() - cpu_before
                await subscribers.send()
                return sent, await subscribers.receive(Report), host_cpu
    except trio.BrokenResourceError:
        raise Unavailable(f"a process of the {workload.name} benchmark ended early") from None


async def measure(
    workload: Workload, *, batched: bool = False, api: Api = "trio"
) -> dict[str, Any]:
    """One row of results."""
    sent, received, host_cpu = await exchange(workload, batched=batched, api=api)
    verify(workload, received.serials)
    return {
        "workload": workload.name,
        "batched": batched,
        "api": api,
        "subscribers": workload.subscribers,
        **score(workload, sent, received),
        "host_cpu_s": round(host_cpu, 3),
        "cpu_us_per_event": round(1e6 * (sent.cpu + received.cpu) / workload.events, 2),
    }


def compare(row: dict[str, Any], with_trio: dict[str, Any]) -> dict[str, float]:
    return {
        "rate_ratio": round(with_trio["seconds"] / row["seconds"], 2),
        "cpu_ratio": round(row["cpu_us_per_event"] / with_trio["cpu_us_per_event"], 2),
    }


def verify(workload: Workload, serials: list[list[int]]) -> None:
    for subscriber, (got, expected) in enumerate(zip(serials, workload.expected(), strict=True)):
        if got != list(expected):
            raise Misdelivered(
                f"in {workload.name}, subscriber {subscriber} did not get each of its "
                f"{len(expected):,} events once and in order: {len(got):,} arrived"
            )


def score(workload: Workload, sent: Report, received: Report) -> Row:
    """One run's figures, for any library. Rates count only what arrived, so drops gain nothing."""
    owed = delivered = disordered = 0
    for got, expected in zip(received.serials, workload.expected(), strict=True):
        owed += len(expected)
        delivered += len(set(got).intersection(expected))
        disordered += sum(later < earlier for earlier, later in itertools.pairwise(got))
    seconds = max(sent.ended, received.ended) - sent.began
    row: Row = {
        "events": workload.events,
        "deliveries": delivered,
        "lost": owed - delivered,
        "extra": sum(map(len, received.serials)) - delivered,
        "disordered": disordered,
        "seconds": round(seconds, 4),
        "events_per_s": round(workload.events * (delivered / owed if owed else 1) / seconds),
        "deliveries_per_s": round(delivered / seconds),
        "publisher_cpu_s": round(sent.cpu, 3),
        "subscribers_cpu_s": round(received.cpu, 3),
    }
    if received.times:
        arrivals = zip(received.serials[0], received.times, strict=False)
        delays = [round(1e6 * (arrived - sent.times[serial])) for serial, arrived in arrivals]
        row |= {f"p{rank}_us": percentile(delays, rank) for rank in (50, 90, 99)}
    return row
