"""The processes of a group's members: listeners on Trio, and one sender on asyncio.

Every member checks the serial number of every message. A workload ends with a roll call, in which
each member calls the sender to say how many it has had. So the clock stops only once all have
received everything.
"""

import asyncio
import gc
import os
import signal
import time
from collections import deque

import msgspec
import trio

import ringway
import ringway.asyncio
from ringway_overlay.tasks import open_background
from ringway_tools.bench.processes import run_side
from ringway_tools.bench.protocol import Pipe
from ringway_tools.rows import Row
from rivals.clusters.sides import NAME, payload
from rivals.clusters.timing import Stopwatch, repeat
from rivals.clusters.workloads import IN_FLIGHT

_TIMEOUT = 120.0  # for each second that a run should take
_WARM_UP = 0.2  # of the timed seconds


class Job(msgspec.Struct, frozen=True):
    ticket: str
    listeners: int = 0  # none for the sender
    seconds: float = 0.0
    pids: list[int] = []  # of all other processes, the sequencer's first

    def __repr__(self) -> str:
        return "<Job of a group's members>"


class _Tally:
    def __init__(self) -> None:
        self.received = self.disordered = 0

    def add(self, value: bytes) -> None:
        self.disordered += int.from_bytes(value[:8]) != self.received
        self.received += 1


async def _listen(ticket: str, task_status: trio.TaskStatus[None]) -> None:
    async with ringway.open_peer(ticket) as peer, peer.group(NAME) as group:
        task_status.started()
        tally = _Tally()
        async for item in group:
            if isinstance(item, ringway.View):
                continue
            if isinstance(item.value, bytes):
                tally.add(item.value)
            else:
                await peer.call(NAME, [tally.received, tally.disordered])


class _Sender:
    def __init__(self, group: ringway.asyncio.Group, job: Job) -> None:
        self._group, self._job = group, job
        self._sent, self._tally = 0, _Tally()
        self._awaited: deque[asyncio.Future[None]] = deque()
        self._news = asyncio.Queue[ringway.View | list[int]]()

    async def keep_receiving(self) -> None:
        async for item in self._group:
            if isinstance(item, ringway.View):
                self._news.put_nowait(item)
            elif isinstance(item.value, bytes):
                self._tally.add(item.value)
                if self._awaited:
                    self._awaited.popleft().set_result(None)
            else:
                await self.on_tally([self._tally.received, self._tally.disordered])

    async def on_tally(self, tally: list[int]) -> None:
        self._news.put_nowait(tally)

    async def measure(self) -> list[Row]:
        await self._news.get()  # the view in which it joined
        await self._stream(_WARM_UP * self._job.seconds)
        streamed, awaited = await self._stream(self._job.seconds), await self._await_each()
        return [streamed | {"next_view_s": await self._kill_sequencer()}, awaited]

    async def _stream(self, seconds: float) -> Row:
        """As fast as flow control allows."""
        before, stopwatch = self._sent, Stopwatch(self._job.pids)
        deadline = time.perf_counter() + seconds
        while time.perf_counter() < deadline:
            await self._send()
        faults = await self._roll_call()
        return stopwatch.figures(self._sent - before) | faults

    async def _await_each(self) -> Row:
        """Each task waits until its message has come back, in its place in the order."""

        async def step(_: int) -> bool:
            self._awaited.append(delivered := loop.create_future())
            await self._send()
            await delivered
            return True

        loop = asyncio.get_running_loop()
        row = await repeat(step, IN_FLIGHT, self._job.seconds, self._job.pids)
        return row | await self._roll_call()

    async def _send(self) -> None:
        self._sent += 1
        await self._group.send(payload(self._sent - 1))

    async def _roll_call(self) -> Row:
        await self._group.send(None)
        answers = [await self._news.get() for _ in self._group.view.members]
        tallies = [each for each in answers if isinstance(each, list)]
        if len(tallies) < len(answers):
            raise ringway.Unavailable("the group's view changed during a workload")
        return {
            "lost": sum(max(0, self._sent - received) for received, _ in tallies),
            "extra": sum(max(0, received - self._sent) for received, _ in tallies),
            "disordered": sum(disordered for _, disordered in tallies),
        }

    async def _kill_sequencer(self) -> float:
        began = time.perf_counter()
        os.kill(self._job.pids[0], signal.SIGKILL)
        await self._news.get()
        return round(time.perf_counter() - began, 3)


async def _send(job: Job) -> list[Row]:
    async with ringway.asyncio.open_peer(job.ticket) as peer, peer.group(NAME) as group:
        gc.freeze()
        sender = _Sender(group, job)
        async with (
            asyncio.timeout(_TIMEOUT * max(1.0, job.seconds)),
            peer.serve(NAME, sender.on_tally),
            asyncio.TaskGroup() as tasks,
        ):
            receiving = tasks.create_task(sender.keep_receiving())
            rows = await sender.measure()
            receiving.cancel()
    return rows


async def _work(pipe: Pipe) -> list[Row]:
    job = await pipe.receive(Job)
    async with open_background() as nursery:
        for _ in range(job.listeners):
            await nursery.start(_listen, job.ticket)
        gc.freeze()
        await pipe.take_cue()
        if job.listeners:
            await pipe.send(os.getpid())
            await pipe.wait()  # which gets no answer before the end
    return await trio.to_thread.run_sync(asyncio.run, _send(job))


if __name__ == "__main__":
    run_side(_work)
