"""Time per operation, and memory, as one host's bucket on disk grows."""

import random
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from ringway import Peer, Unavailable
from ringway.inspection import Internals
from ringway.placement import Redirect
from ringway.store.names import shard_of
from ringway.store.protocol import PUT, Put, ShardTarget
from ringway.store.shard import Change, ShardId
from ringway_overlay.routing import DEFAULT_OVERLAY
from ringway_tools.bench.hosts import open_hosts
from ringway_tools.bench.kv.timing import BUCKET, key_of, timed, value_of
from ringway_tools.errors import Misdelivered
from ringway_tools.gauges import peak_memory, size_of
from ringway_tools.rows import Row

# Few enough that the keys in hand do not show in the process's memory: about 100 for each shard.
_KEYS_A_ROUND = 25_000


async def measure(
    sizes: Sequence[int], operations: int, seed: int, folder: Path, report: Callable[[str], None]
) -> list[Row]:
    """A row for each size. Puts replace random keys, and so leave the size as it is."""
    rng, rows = random.Random(seed), []
    async with open_hosts(1, DEFAULT_OVERLAY, folder) as swarm:
        (host,), bucket = swarm.peers, (await swarm.client()).bucket(BUCKET)

        async def put(key: str) -> None:
            await bucket.put(key, value_of(key))

        async def get(key: str) -> None:
            if not (entry := await bucket.get(key)) or entry.values != [value_of(key)]:
                raise Misdelivered(f"{key} did not read back as it was written")

        def sample(size: int) -> list[str]:
            return [key_of(rng.randrange(size)) for _ in range(operations)]

        await bucket.create()
        for before, size in zip([0, *sizes], sizes, strict=False):
            cpu = time.process_time()
            for start in range(before, size, _KEYS_A_ROUND):
                report(f"filling: {start:,} of {size:,} keys")
                await _fill(host, range(start, min(start + _KEYS_A_ROUND, size)))
            row: Row = {"keys": size, "fill_cpu_s": round(time.process_time() - cpu, 2)}
            report(f"timing puts and gets among {size:,} keys")
            for key in sample(size):  # the client finds each shard's holder once
                await get(key)
            row |= await timed("put", put, sample(size))
            row |= await timed("get", get, sample(size))
            rows.append(row | {"peak_memory_mb": peak_memory(), "disk_mb": size_of(folder)})
    return rows


async def _fill(host: Peer, numbers: range) -> None:
    """Through the host's own write path, with one write for each shard."""
    service = Internals(host).store.server
    assert service, "it is a host"
    batches: dict[int, list[Change]] = defaultdict(list)
    for key in map(key_of, numbers):
        batches[shard_of(key)].append(Change(key, value_of(key)))
    for number, changes in batches.items():
        request = Put(ShardTarget(ShardId(BUCKET, number), {}, None), tuple(changes))
        if isinstance(answer := await service.answer(PUT, request), Redirect):
            raise Unavailable(answer.reason)
