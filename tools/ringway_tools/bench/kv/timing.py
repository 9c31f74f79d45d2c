"""Keys, their values, and the timing of one operation on each."""

import time
from collections.abc import Awaitable, Callable, Sequence

from ringway_tools.lab.stats import percentile
from ringway_tools.rows import Row

BUCKET = "bench"
VALUE_SIZE = 100
IN_FLIGHT = 32  # gets, after the stop


def key_of(number: int) -> str:
    return f"key-{number}"


def value_of(key: str) -> bytes:
    return key.encode().ljust(VALUE_SIZE, b".")


async def timed(name: str, step: Callable[[str], Awaitable[None]], keys: Sequence[str]) -> Row:
    """One at a time. CPU is the whole process's, so it counts every peer, and their upkeep too."""
    delays, cpu = [], time.process_time()
    for key in keys:
        began = time.perf_counter()
        await step(key)
        delays.append(milliseconds_since(began))
    return {
        f"{name}_cpu_ms": round(1e3 * (time.process_time() - cpu) / len(keys), 3),
        f"{name}_p50_ms": percentile(delays, 50),
        f"{name}_p99_ms": percentile(delays, 99),
    }


def milliseconds_since(began: float) -> float:
    return round(1e3 * (time.perf_counter() - began), 2)
