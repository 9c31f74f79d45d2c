"""Puts and gets from random peers, and then gets just after many of the peers have stopped."""

import dataclasses
import itertools
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import trio

from ringway import Bucket, Unavailable
from ringway.store.names import shard_of
from ringway.testing import Swarm
from ringway_overlay.tasks import concurrently
from ringway_tools.bench.hosts import open_hosts
from ringway_tools.bench.kv import timing
from ringway_tools.bench.kv.timing import key_of, milliseconds_since, timed, value_of
from ringway_tools.lab.stats import percentile
from ringway_tools.rows import Row

_IDLE_SAMPLE_TIME = 2.0


@dataclasses.dataclass(frozen=True)
class Workload:
    overlay: str
    peers: int
    operations: int
    replicas: int
    read: int | None
    write: int | None
    fail: float
    seed: int


async def measure(workload: Workload, folder: Path | None, report: Callable[[str], None]) -> Row:
    keys = [key_of(number) for number in range(workload.operations)]
    report(f"starting {workload.peers} peers")
    async with open_hosts(workload.peers, workload.overlay, folder) as swarm:
        users = _Users(swarm, workload)
        report("warming up")
        for key in _warming_keys(keys):
            await users.put(key)
            await users.get(key)
        report("timing puts and gets")
        users.outcomes.clear()
        row = dataclasses.asdict(workload) | {"on_disk": folder is not None}
        row |= await timed("put", users.put, keys)
        row |= await timed("get", users.get, keys)
        row["gets_right"] = users.outcomes["right"]
        row["idle_cpu_ms_per_s"] = await _idle_cost()
        if stopped := min(round(workload.fail * workload.peers), workload.peers - 1):
            report(f"reading after {stopped} peers have stopped")
            await users.stop(stopped)
            row["after_stop"] = {"stopped": stopped, **await _read_all(users, keys)}
    return row


class _Users:
    """Each operation comes from a random live peer."""

    def __init__(self, swarm: Swarm, workload: Workload) -> None:
        self._random = random.Random(workload.seed)
        self.outcomes = Counter[str]()
        self._swarm = swarm
        self._workload = workload
        self._buckets = self._open_buckets()

    async def put(self, key: str) -> None:
        await self._bucket().put(key, value_of(key), write=self._workload.write)

    async def get(self, key: str) -> None:
        entry = await self._bucket().get(key, read=self._workload.read)
        self.outcomes["right" if entry and entry.values == [value_of(key)] else "wrong"] += 1

    async def stop(self, count: int) -> None:
        await self._swarm.kill(*self._random.sample(self._swarm.peers, count))
        self._buckets = self._open_buckets()

    def _bucket(self) -> Bucket:
        return self._random.choice(self._buckets)

    def _open_buckets(self) -> list[Bucket]:
        replicas = self._workload.replicas
        return [peer.bucket(timing.BUCKET, replicas=replicas) for peer in self._swarm.peers]


def _warming_keys(keys: Sequence[str]) -> list[str]:
    """As many others, and more until they cover the same shards: a shard's first write forms it."""
    cold, chosen = set(map(shard_of, keys)), list[str]()
    for key in map("warm-{}".format, itertools.count()):
        if len(chosen) < len(keys) or shard_of(key) in cold:
            chosen.append(key)
            cold.discard(shard_of(key))
        elif not cold:
            break
    return chosen


async def _idle_cost() -> float:
    """Upkeep goes by the clock, so on a busy machine it weighs more on each operation."""
    cpu, began = time.process_time(), trio.current_time()
    await trio.sleep(_IDLE_SAMPLE_TIME)
    return round(1e3 * (time.process_time() - cpu) / (trio.current_time() - began), 1)


async def _read_all(users: _Users, keys: Sequence[str]) -> Row:
    waiting, answered, failed = iter(keys), list[float](), list[float]()

    async def keep_reading() -> None:
        for key in waiting:
            began = time.perf_counter()
            try:
                await users.get(key)
            except Unavailable:
                failed.append(milliseconds_since(began))
            else:
                answered.append(milliseconds_since(began))

    users.outcomes.clear()
    await concurrently([keep_reading] * timing.IN_FLIGHT)
    return {
        "right": users.outcomes["right"],
        "wrong": users.outcomes["wrong"],
        "unavailable": len(failed),
        "p50_ms": percentile(answered + failed, 50),
        "p99_ms": percentile(answered + failed, 99),
        "answered_p99_ms": percentile(answered, 99),
    }
