"""The steps of `ringway bench kv`, for a DHT on asyncio."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, TypeVar

import trio

from ringway_tools.bench.kv.timing import IN_FLIGHT, key_of, milliseconds_since, timed, value_of
from ringway_tools.bench.processes import run_side
from ringway_tools.bench.protocol import Pipe
from ringway_tools.lab.stats import percentile
from ringway_tools.rows import Row

PEERS = 64
FAIL = 0.3


class Node(Protocol):
    async def put(self, key: str, value: bytes) -> None: ...

    async def get(self, key: str) -> list[bytes]: ...

    async def stop(self) -> None:
        """At once, and without telling the others."""


N = TypeVar("N", bound=Node)


class _Users:
    """Each operation comes from a random live node. A put that fails shows when its key is read."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes, self._random, self._failed = list(nodes), random.Random(1), 0

    async def put(self, key: str) -> None:
        await self._random.choice(self._nodes).put(key, value_of(key))

    async def get(self, key: str) -> None:
        if await self._random.choice(self._nodes).get(key) != [value_of(key)]:
            self._failed += 1

    def take_failures(self) -> int:
        failed, self._failed = self._failed, 0
        return failed

    async def stop(self, share: float) -> None:
        chosen = self._random.sample(self._nodes, round(share * len(self._nodes)))
        self._nodes = [node for node in self._nodes if node not in chosen]
        await asyncio.gather(*(node.stop() for node in chosen))


async def measure(start: Callable[[N | None], Awaitable[N]], operations: int) -> Row:
    """`start` makes a node that joins through the one given."""
    first = await start(None)
    users = _Users([first, *[await start(first) for _ in range(PEERS - 1)]])
    keys = [key_of(number) for number in range(operations)]
    try:
        for key in keys:
            await users.put(f"warm-{key}")
            await users.get(f"warm-{key}")
        users.take_failures()
        row: Row = {"operations": operations}
        row |= await timed("put", users.put, keys)
        row |= await timed("get", users.get, keys)
        row["failed"] = users.take_failures()
        await users.stop(FAIL)
        row["p99_after_stop_ms"] = percentile(await _read_all(users, keys), 99)
        return row | {"failed_after_stop": users.take_failures()}
    finally:
        await users.stop(1)


async def _read_all(users: _Users, keys: Sequence[str]) -> list[float]:
    places = asyncio.Semaphore(IN_FLIGHT)

    async def read(key: str) -> float:
        async with places:
            began = time.perf_counter()
            await users.get(key)
            return milliseconds_since(began)

    return await asyncio.gather(*map(read, keys))


def run_on(start: Callable[[N | None], Awaitable[N]]) -> None:
    async def work(pipe: Pipe) -> Row:
        operations = await pipe.receive(int)
        await pipe.take_cue()
        return await trio.to_thread.run_sync(lambda: asyncio.run(measure(start, operations)))

    run_side(work)
