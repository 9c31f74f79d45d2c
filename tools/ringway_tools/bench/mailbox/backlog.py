"""Rates, memory and disk, as a mailbox on three hosts' disks is filled and drained."""

import time
from collections.abc import Callable
from pathlib import Path

import trio

from ringway import Peer, Unavailable
from ringway_overlay.routing import DEFAULT_OVERLAY
from ringway_tools.bench.hosts import open_hosts
from ringway_tools.bench.mailbox import side
from ringway_tools.bench.mailbox.side import NAME, Job, Phase, Report
from ringway_tools.bench.processes import open_side
from ringway_tools.errors import Misdelivered
from ringway_tools.gauges import peak_memory, size_of
from ringway_tools.rows import Row

_HOSTS = 3
_MANY_PUBLISHERS = 16
_QUOTA_PER_EVENT = 1024  # bytes


def plan(events: int, singly: int) -> list[Phase]:
    backlogs = [(events, 1, False)] * 2 + [(singly, 1, True), (singly, _MANY_PUBLISHERS, True)]
    return [
        phase
        for backlog in backlogs
        for phase in (Phase("fill", *backlog), Phase("drain", *backlog))
        if phase.events
    ]


async def measure(phases: list[Phase], folder: Path, report: Callable[[str], None]) -> list[Row]:
    """A row for each phase. The hosts are in this process, and each phase has one of its own."""
    rows = []
    async with open_hosts(_HOSTS, DEFAULT_OVERLAY, folder) as swarm:
        host, room = swarm.peers[0], max(phase.events for phase in phases) * _QUOTA_PER_EVENT
        await host.create_mailbox(NAME, NAME, max_bytes=room)
        for number, phase in enumerate(phases, 1):
            report(f"{number} of {len(phases)}: {phase.action}ing {phase.events:,} events")
            rows.append(await _run(phase, host) | {"disk_mb": round(size_of(folder) / _HOSTS, 1)})
    return rows


async def _run(phase: Phase, host: Peer) -> Row:
    job = Job(phase, host.invite(allow=["client"], name="bench"))
    try:
        async with open_side(side.__name__, job) as pipe:
            cpu = time.process_time()
            await pipe.send()
            done = await pipe.receive(Report)
            cpu = time.process_time() - cpu
    except trio.BrokenResourceError:
        raise Unavailable(
            f"the process that was to {phase.action} the mailbox ended early"
        ) from None
    backlog = (await host.mailbox(NAME).status()).backlog
    if done.misplaced or backlog != phase.events * (phase.action == "fill"):
        raise Misdelivered(
            f"a {phase.action} of {phase.events:,} events left a backlog of {backlog:,}, "
            f"and {done.misplaced:,} came out of turn"
        )
    return {
        "phase": phase.action,
        "events": phase.events,
        "publishers": phase.publishers,
        "singly": phase.singly,
        "events_per_s": round(phase.events / sum(done.seconds)),
        "by_tenth": [round(n / s) for n, s in zip(done.events, done.seconds, strict=True)],
        "client_cpu_s": round(done.cpu, 2),
        "hosts_cpu_s": round(cpu, 2),
        "client_memory_mb": done.memory,
        "hosts_memory_mb": peak_memory(),
    }
