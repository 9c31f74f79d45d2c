"""Running a workload between two processes, on a network that exists only for the run."""

import time
from typing import Any

import trio

from ringway import Unavailable
from ringway.testing import open_swarm
from ringway_tools.bench.errors import Misdelivered
from ringway_tools.bench.processes import open_side
from ringway_tools.bench.protocol import Api, Job, Report
from ringway_tools.bench.score import score
from ringway_tools.bench.workloads import Workload

SIDES = "ringway_tools.bench.sides"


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
