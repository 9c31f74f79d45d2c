"""A process that publishes a workload, or that subscribes to it, through the public API alone.

Trio and asyncio run the same coroutines. A plain script has its own functions, with threads.
"""

import asyncio
import contextlib
import functools
import gc
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import trio

import ringway
import ringway.asyncio
import ringway.sync
from ringway_overlay.tasks import concurrently
from ringway_tools.bench.processes import run_side
from ringway_tools.bench.protocol import Job, Pipe, Report

_SUBJECT = "bench"
_EVENTS_PER_BATCH = 1000

Task = Callable[[], Coroutine[Any, Any, None]]


class _Library(NamedTuple):
    open_peer: Callable[[str], contextlib.AbstractAsyncContextManager[Any]]
    sleep: Callable[[float], Awaitable[None]]
    gather: Callable[[Sequence[Task]], Awaitable[None]]
    wait_for_cue: Callable[[], Awaitable[None]]


async def _gather_on_asyncio(tasks: Sequence[Task]) -> None:
    await asyncio.gather(*(task() for task in tasks))


async def _publish(job: Job, library: _Library) -> Report:
    report, events = Report(), _events(job)
    async with library.open_peer(job.ticket) as peer, peer.advertise(_SUBJECT) as out:
        await library.wait_for_cue()
        with _timed(report):
            if rate := job.workload.rate:
                for serial, event in enumerate(events):
                    await library.sleep(_until(report.began + serial / rate))
                    report.times.append(time.monotonic())
                    await out.publish(*event)
            elif job.batched:
                for first in range(0, len(events), _EVENTS_PER_BATCH):
                    await out.publish_many(events[first : first + _EVENTS_PER_BATCH])
            else:
                for event in events:
                    await out.publish(*event)
            await peer.flush()
    return report


def _publish_plainly(job: Job, wait_for_cue: Callable[[], None]) -> Report:
    report, events = Report(), _events(job)
    with ringway.sync.open_peer(job.ticket) as peer, peer.advertise(_SUBJECT) as out:
        wait_for_cue()
        with _timed(report):
            if rate := job.workload.rate:
                for serial, event in enumerate(events):
                    time.sleep(_until(report.began + serial / rate))
                    report.times.append(time.monotonic())
                    out.publish(*event)
            elif job.batched:
                for first in range(0, len(events), _EVENTS_PER_BATCH):
                    out.publish_many(events[first : first + _EVENTS_PER_BATCH])
            else:
                for event in events:
                    out.publish(*event)
            peer.flush()
    return report


async def _subscribe(job: Job, library: _Library) -> Report:
    """At the cue, all has reached the peers. A closed subscription still yields what it has."""
    report, counts = _expect(job)
    serial, paced = job.workload.serial, job.workload.rate

    async def read(events: ringway.Subscription, serials: list[int], count: int) -> None:
        with contextlib.suppress(ringway.BadInput):
            while len(serials) < count:
                if job.batched:
                    serials += [serial(e.attributes, e.data) for e in await events.receive_many()]
                else:
                    event = await events.receive()
                    if paced:
                        report.times.append(time.monotonic())
                    serials.append(serial(event.attributes, event.data))

    async def read_all() -> None:
        readings = zip(subscriptions, report.serials, counts, strict=True)
        with _timed(report):
            await library.gather([functools.partial(read, *each) for each in readings])

    async def close_at_cue() -> None:
        await library.wait_for_cue()
        await blocks.aclose()

    async with contextlib.AsyncExitStack() as peers, contextlib.AsyncExitStack() as blocks:
        subscriptions = []
        for where in _filters(job):
            peer = await peers.enter_async_context(library.open_peer(job.ticket))
            subscriptions.append(await blocks.enter_async_context(peer.subscribe(_SUBJECT, where)))
        await library.gather([read_all, close_at_cue])
    for events, serials in zip(subscriptions, report.serials, strict=True):
        serials += [serial(e.attributes, e.data) async for e in events]  # beyond the expected
    return report


def _subscribe_plainly(job: Job, wait_for_cue: Callable[[], None]) -> Report:
    report, counts = _expect(job)
    serial, paced = job.workload.serial, job.workload.rate

    def read(events: ringway.sync.Subscription, serials: list[int], count: int) -> None:
        with contextlib.suppress(ringway.BadInput):
            while len(serials) < count:
                if job.batched:
                    serials += [serial(e.attributes, e.data) for e in events.receive_many()]
                else:
                    event = events.receive()
                    if paced:
                        report.times.append(time.monotonic())
                    serials.append(serial(event.attributes, event.data))

    def read_all() -> None:
        with _timed(report):
            list(threads.map(read, subscriptions, report.serials, counts))

    with contextlib.ExitStack() as peers, ThreadPoolExecutor(len(counts) + 1) as threads:
        with contextlib.ExitStack() as blocks:
            subscriptions = []
            for where in _filters(job):
                peer = peers.enter_context(ringway.sync.open_peer(job.ticket))
                subscriptions.append(blocks.enter_context(peer.subscribe(_SUBJECT, where)))
            reading = threads.submit(read_all)
            wait_for_cue()
        reading.result()
    for events, serials in zip(subscriptions, report.serials, strict=True):
        serials += [serial(e.attributes, e.data) for e in events]
    return report


def _expect(job: Job) -> tuple[Report, list[int]]:
    """An empty report, and how many events each subscriber is to get."""
    counts = [len(serials) for serials in job.workload.expected()]
    return Report(serials=[[] for _ in counts]), counts


def _events(job: Job) -> list[tuple[str, dict[str, Any], bytes]]:
    return [(_SUBJECT, attributes, data) for attributes, data in job.workload.generate()]


def _filters(job: Job) -> Iterator[str | None]:
    for low, high in map(job.workload.prices, range(job.workload.subscribers)):
        yield f"price >= {low} AND price < {high}" if job.workload.selective else None


@contextlib.contextmanager
def _timed(report: Report) -> Iterator[None]:
    gc.freeze()  # or each full collection would walk the events that were made beforehand
    report.began, cpu = time.monotonic(), time.process_time()
    yield
    report.ended, report.cpu = time.monotonic(), time.process_time() - cpu


def _until(moment: float) -> float:
    return max(0.0, moment - time.monotonic())


async def _work(pipe: Pipe) -> Report:
    """The other two APIs get a thread, which stands for their program's main one."""
    job, token = await pipe.receive(Job), trio.lowlevel.current_trio_token()
    publishes = job.role == "publisher"

    blocking_cue = functools.partial(trio.from_thread.run, pipe.take_cue, trio_token=token)
    if job.api == "sync":
        plain = _publish_plainly if publishes else _subscribe_plainly
        return await trio.to_thread.run_sync(plain, job, blocking_cue)
    side = _publish if publishes else _subscribe
    if job.api == "trio":
        return await side(job, _Library(ringway.open_peer, trio.sleep, concurrently, pipe.take_cue))
    cue_on_loop = functools.partial(asyncio.to_thread, blocking_cue)
    library = _Library(ringway.asyncio.open_peer, asyncio.sleep, _gather_on_asyncio, cue_on_loop)
    return await trio.to_thread.run_sync(asyncio.run, side(job, library))


if __name__ == "__main__":
    run_side(_work)
