"""What the rivals' two processes share: the events, the clock, and the count of what arrives.

Rivals carry bytes. So a selective event is encoded as MessagePack, on the clock as Ringway's is,
and every subscriber decodes it to look at its price.
"""

import asyncio
import functools
import gc
import json
import time
from collections.abc import Awaitable, Callable, Iterator

import msgspec
import trio

from ringway_tools.bench.processes import run_side
from ringway_tools.bench.protocol import Pipe, Report, Role
from ringway_tools.bench.pubsub.workloads import Workload

TOPIC = "bench"

_POLL_INTERVAL = 0.05
_SILENCE_TIMEOUT = 5.0  # after which the remaining events count as lost

Cue = Callable[[], None]  # says that this side is ready, and blocks until the benchmark answers


class Job(msgspec.Struct, frozen=True):
    role: Role
    address: str
    workload: Workload
    as_json: bool = False  # by the standard library, as pyzmq's `send_json` does it


class Source:
    """A publisher connects, calls `cue`, sends all, and calls `linger` before it disconnects."""

    def __init__(self, workload: Workload, cue: Cue, as_json: bool = False) -> None:
        self._encode = _as_json if as_json else msgspec.msgpack.Encoder().encode
        self.report, self.subscribers, self.cue = Report(), workload.subscribers, cue
        self._workload, self._events, self._cpu = workload, workload.generate(), 0.0

    def send_all(self, send: Callable[[bytes], object]) -> None:
        for serial, body in enumerate(self._start()):
            if rate := self._workload.rate:
                time.sleep(self._wait_for(serial, rate))
                self.report.times.append(time.monotonic())
            send(body)

    async def send_all_on_asyncio(self, send: Callable[[bytes], Awaitable[object]]) -> None:
        for serial, body in enumerate(self._start()):
            if rate := self._workload.rate:
                await asyncio.sleep(self._wait_for(serial, rate))
                self.report.times.append(time.monotonic())
            await send(body)

    def linger(self) -> None:
        self.report.ended = time.monotonic()
        self.cue()
        self.report.cpu = time.process_time() - self._cpu

    def _start(self) -> Iterator[bytes]:
        gc.freeze()
        self.report.began, self._cpu = time.monotonic(), time.process_time()
        if self._workload.selective:
            return map(self._encode, (quote for quote, _ in self._events))
        return (payload for _, payload in self._events)

    def _wait_for(self, serial: int, rate: float) -> float:
        return max(0.0, self.report.began + serial / rate - time.monotonic())


class Tally:
    """Subscribers connect, pass each message to their own reader, and `wait` on another thread."""

    def __init__(self, workload: Workload, cue: Cue, as_json: bool = False) -> None:
        self._decode = json.loads if as_json else msgspec.msgpack.Decoder().decode
        self._workload, self._cue = workload, cue
        self._owed = [len(serials) for serials in workload.expected()]
        self.report = Report(serials=[[] for _ in self._owed])
        self.readers = [self._reader(number) for number in range(workload.subscribers)]

    def wait(self, timeout: float = _SILENCE_TIMEOUT) -> None:
        """Until the publisher has finished, and all has come or nothing more does."""
        gc.freeze()
        cpu = time.process_time()
        self._cue()
        count, heard = self._count(), time.monotonic()
        while count < sum(self._owed) and time.monotonic() < heard + timeout:
            time.sleep(_POLL_INTERVAL)
            if self._count() > count:
                count, heard = self._count(), time.monotonic()
        if count < sum(self._owed):
            self.report.ended = heard
        self.report.cpu = time.process_time() - cpu

    def _count(self) -> int:
        return sum(map(min, map(len, self.report.serials), self._owed))

    def _reader(self, number: int) -> Callable[[bytes], None]:
        report, serial, paced = self.report, self._workload.serial, self._workload.rate
        serials, owed = report.serials[number], self._owed[number]
        (low, high), decode = self._workload.prices(number), self._decode

        def read(body: bytes) -> None:
            if paced:
                report.times.append(time.monotonic())
            serials.append(serial({}, body))
            if len(serials) == owed:
                report.ended = time.monotonic()

        def read_if_wanted(body: bytes) -> None:
            if low <= (quote := decode(body))["price"] < high:
                serials.append(serial(quote, b""))
                if len(serials) == owed:
                    report.ended = time.monotonic()

        return read_if_wanted if self._workload.selective else read


def _as_json(quote: object) -> bytes:
    return json.dumps(quote).encode()


def run_either(
    publish: Callable[[str, Source], None], subscribe: Callable[[str, Tally], None]
) -> None:
    """Be the process that the job names. The library gets a thread of its own."""

    async def work(pipe: Pipe) -> Report:
        job, token = await pipe.receive(Job), trio.lowlevel.current_trio_token()
        cue = functools.partial(trio.from_thread.run, pipe.take_cue, trio_token=token)
        if job.role == "publisher":
            source = Source(job.workload, cue, job.as_json)
            await trio.to_thread.run_sync(publish, job.address, source)
            return source.report
        tally = Tally(job.workload, cue, job.as_json)
        await trio.to_thread.run_sync(subscribe, job.address, tally)
        return tally.report

    run_side(work)
