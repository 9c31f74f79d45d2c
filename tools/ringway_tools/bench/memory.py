"""The resident memory of idle hosts, all in one process that does nothing else."""

from collections.abc import Callable
from typing import Any

import trio

from ringway_tools.bench.scratch_swarm import open_scratch_swarm

_SAMPLES = 10


async def measure(
    overlay: str, peers: int, duration: float, report: Callable[[str], None]
) -> dict[str, Any]:
    async with open_scratch_swarm(peers, overlay, processes=1) as control:
        (empty,) = await control.usage()
        await control.start(range(peers), report)
        (ready,), samples = await control.usage(), []
        for taken in range(_SAMPLES):
            report(f"{overlay}: idle for another {duration * (1 - taken / _SAMPLES):.0f} s")
            await trio.sleep(duration / _SAMPLES)
            samples += await control.usage()
    most = max(each.memory_mb for each in [ready, *samples])

    def kilobytes_each(megabytes: float) -> int:
        return round(1000 * megabytes / peers)

    return {
        "overlay": overlay,
        "peers": peers,
        "duration": duration,
        "peer_kb": kilobytes_each(most - empty.memory_mb),
        "with_interpreter_kb": kilobytes_each(most),
        "interpreter_mb": empty.memory_mb,
        "peer_kb_by_tenth": [kilobytes_each(each.memory_mb - empty.memory_mb) for each in samples],
        "links_by_tenth": [round(each.links / peers, 1) for each in samples],
        "links": round(samples[-1].links / peers, 1),
        "tasks": round((samples[-1].tasks - empty.tasks) / peers, 1),
        "descriptors": round((samples[-1].descriptors - empty.descriptors) / peers, 1),
        "idle_cpu_ms_per_s": round(1000 * (samples[-1].cpu_s - ready.cpu_s) / duration / peers, 3),
    }
