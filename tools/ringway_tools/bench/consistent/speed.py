"""How fast one client writes, reads and locks, alone and with many calls in flight."""

import itertools
import time
from collections.abc import Awaitable, Callable

from ringway import Peer
from ringway_overlay.tasks import for_each
from ringway_tools.bench.kv.timing import BUCKET, key_of, milliseconds_since, value_of
from ringway_tools.lab.stats import percentile
from ringway_tools.rows import Row

IN_FLIGHT = 64
CONTENDERS = 8

_KEYS = 10_000  # that are written and read in turn


async def measure_speed(client: Peer, seconds: float, report: Callable[[str], None]) -> list[Row]:
    bucket, keys = client.bucket(BUCKET, consistent=True), itertools.cycle(range(_KEYS))
    revisions: dict[int, int | None] = {}

    async def put(_: int) -> None:
        await bucket.put(key := key_of(next(keys)), value_of(key))

    async def get(_: int) -> None:
        await bucket.get(key_of(next(keys)))

    async def compare_and_set(task: int) -> None:
        key, revision = f"task-{task}", revisions.get(task, 0)
        revisions[task] = await bucket.put(key, value_of(key), if_revision=revision)

    async def lock(_: int) -> None:
        async with client.lock(BUCKET):
            pass

    cases = [
        ("put", put, IN_FLIGHT),
        ("put", put, 1),
        ("get", get, IN_FLIGHT),
        ("get", get, 1),
        ("compare-and-set", compare_and_set, IN_FLIGHT),
        ("lock and unlock", lock, 1),
        ("lock and unlock", lock, CONTENDERS),
    ]
    await put(0)
    await lock(0)
    rows = []
    for name, step, tasks in cases:
        report(f"{name}, {tasks} in flight")
        rows.append({"case": name, "in_flight": tasks} | await _timed(step, tasks, seconds))
    return rows


async def _timed(step: Callable[[int], Awaitable[None]], tasks: int, seconds: float) -> Row:
    delays, start = [], time.perf_counter()

    async def repeat(task: int) -> None:
        while (began := time.perf_counter()) < start + seconds:
            await step(task)
            delays.append(milliseconds_since(began))

    await for_each(range(tasks), repeat)
    return {
        "per_s": round(len(delays) / (time.perf_counter() - start)),
        "p50_ms": percentile(delays, 50),
        "p99_ms": percentile(delays, 99),
    }
