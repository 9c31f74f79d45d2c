"""One network, one client for each interface, and each feature through all of them in turn."""

import contextlib
import statistics
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import trio

from ringway import Error, open_peer
from ringway_tools.bench.host_processes import NETWORK, open_host_processes
from ringway_tools.bench.interfaces import echo
from ringway_tools.bench.interfaces.client import Client, Interface
from ringway_tools.bench.interfaces.command import open_command
from ringway_tools.bench.interfaces.features import FEATURES, Case, Round
from ringway_tools.bench.interfaces.gateway import open_gateway
from ringway_tools.bench.interfaces.inputs import Inputs
from ringway_tools.bench.interfaces.python import open_asyncio, open_sync, open_trio
from ringway_tools.bench.processes import open_side
from ringway_tools.rows import Row

T = TypeVar("T")

INTERFACES: dict[str, Callable[[], contextlib.AbstractAsyncContextManager[Interface]]] = {
    "trio": open_trio,
    "asyncio": open_asyncio,
    "sync": open_sync,
    "command": open_command,
    "http": open_gateway,
}

_HOSTS = 3


@dataclass(frozen=True)
class Plan:
    features: Sequence[str]
    sizes: Sequence[str]
    interfaces: Sequence[str]
    seconds: float  # of rounds, for each cell of the table
    seed: int


async def measure(plan: Plan, report: Callable[[str], None], take: Callable[[Row], None]) -> None:
    """Give each cell of the table to `take`, as soon as it is measured."""
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        await enter(open_host_processes(_HOSTS))
        await enter(open_side(echo.__name__, None))
        peer, inputs = await enter(open_peer(network=NETWORK)), Inputs(plan.seed)
        interfaces = {name: await enter(INTERFACES[name]()) for name in plan.interfaces}
        for name in plan.features:
            feature = FEATURES[name]
            for size in filter(feature.sizes.__contains__, plan.sizes):
                report(f"{name}, {size}")
                case = Case(f"{name}-{size}", feature.sizes[size], peer, inputs)
                one_round = await feature.set_up(case)
                labels = {"feature": name, "size": size, "count": case.size, "unit": feature.unit}
                for through, interface in interfaces.items():
                    if name not in interface.lacks:
                        label = f"{case.name} through {through}"
                        figures = await _repeat(one_round, interface, plan.seconds, label)
                        take(labels | {"interface": through} | figures)


async def _repeat(one_round: Round, interface: Interface, seconds: float, label: str) -> Row:
    """The first round pays for links and lookups that later ones find ready, so it stands apart."""
    delays: list[float] = []

    async def time(operation: Callable[[Client], Awaitable[T]]) -> T:
        answer, took = await interface.time(operation)
        delays.append(1e3 * took)
        return answer

    try:
        await one_round(time)
        end = trio.current_time() + seconds
        while len(delays) < 2 or trio.current_time() < end:
            await one_round(time)
    except Error as error:
        error.add_note(f"while measuring {label}")
        raise
    first, *rest = delays
    figures = {"p50_ms": statistics.median(rest), "max_ms": max(rest), "first_ms": first}
    return {"rounds": len(rest)} | {key: float(f"{ms:.3g}") for key, ms in figures.items()}
