"""A process that fills a mailbox, or that drains it, through the public API alone."""

import contextlib
import time
from typing import Literal

import msgspec

import ringway
from ringway_overlay.tasks import open_nursery
from ringway_tools.bench.processes import run_side
from ringway_tools.bench.protocol import Pipe
from ringway_tools.gauges import peak_memory

NAME = "bench"  # of the mailbox, and of its subject
PARTS = 10

_DATA = bytes(128)


class Phase(msgspec.Struct, frozen=True):
    action: Literal["fill", "drain"]
    events: int
    publishers: int = 1
    singly: bool = False  # each event is stored before the next is published


class Job(msgspec.Struct, frozen=True):
    phase: Phase
    ticket: str

    def __repr__(self) -> str:
        return f"<Job to {self.phase.action}>"


class Report(msgspec.Struct):
    """Each list has an entry for each part of the backlog."""

    events: list[int] = []
    seconds: list[float] = []
    memory: list[float] = []
    cpu: float = 0.0
    misplaced: int = 0  # events that were not their publisher's next, or that came again


class _Meter:
    def __init__(self, events: int) -> None:
        self.report = Report()
        self.ends = sorted({events * part // PARTS for part in range(1, PARTS + 1)} - {0})
        self.count = 0  # of events, in the parts that have ended
        self._began, self._cpu = time.monotonic(), time.process_time()

    def end_part(self, count: int) -> None:
        report, now = self.report, time.monotonic()
        report.events.append(count - self.count)
        report.seconds.append(now - self._began)
        report.memory.append(peak_memory())
        report.cpu = time.process_time() - self._cpu
        self.count, self._began = count, now


async def _fill(phase: Phase, peers: list[ringway.Peer]) -> Report:
    meter = _Meter(phase.events)

    async def publish(peer: ringway.Peer, numbers: range) -> None:
        for n in numbers:
            await peer.publish(
                NAME, {"n": n}, _DATA, wait="received" if phase.singly else "buffered"
            )
        await peer.flush()

    for end in meter.ends:
        async with open_nursery() as nursery:
            for turn, peer in enumerate(peers):
                first = meter.count + (turn - meter.count) % len(peers)
                nursery.start_soon(publish, peer, range(first, end, len(peers)))
        meter.end_part(end)
    return meter.report


async def _drain(phase: Phase, peer: ringway.Peer) -> Report:
    meter, count, expected = _Meter(phase.events), 0, list(range(phase.publishers))
    async with peer.mailbox(NAME) as box:
        for end in meter.ends:
            async for event in box:
                turn = (n := event.attributes["n"]) % phase.publishers
                meter.report.misplaced += n != expected[turn] or event.data != _DATA
                expected[turn] += phase.publishers
                await event.ack()
                if (count := count + 1) == end:
                    break
            await box.flush()
            meter.end_part(end)
    return meter.report


async def _work(pipe: Pipe) -> Report:
    job = await pipe.receive(Job)
    phase, is_filling = job.phase, job.phase.action == "fill"
    async with contextlib.AsyncExitStack() as stack:
        peers = [
            await stack.enter_async_context(ringway.open_peer(job.ticket))
            for _ in range(phase.publishers if is_filling else 1)
        ]
        await pipe.take_cue()
        return await (_fill(phase, peers) if is_filling else _drain(phase, peers[0]))


if __name__ == "__main__":
    run_side(_work)
