"""Clients that keep within their limits, each with a ticket of its own."""

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field

import trio

from ringway import Error, Peer, Subscription, Unavailable
from ringway.testing import Swarm
from ringway_overlay.tasks import open_background, open_nursery

OPERATIONS = ("connect", "publish", "subscribe", "store")
STALLED = "lab.stalled"  # the host subscribes to it, and never reads
LARGE_KEY, LARGE_VALUE = "large", 1 << 20

_CLIENTS = 4
_OPERATION_INTERVAL = 0.2  # between two operations of a kind
_OPERATION_TIMEOUT = 5.0

_Operation = Callable[[Peer, int], Awaitable[None]]


@dataclass
class Outcomes:
    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    errors: list[str] = field(default_factory=list)


class HonestClients:
    """Connect, publish, subscribe and store at a steady pace, and time each operation."""

    def __init__(self, swarm: Swarm, host: Peer, clients: list[Peer]) -> None:
        self._swarm = swarm
        self._host = host
        self._clients = clients
        self._numbers = itertools.count()

    async def work(self, duration: float) -> Outcomes:
        """Start each operation on time, whether or not the last has ended."""
        outcomes = Outcomes()

        async def run(name: str, operation: _Operation, client: Peer) -> None:
            began = trio.current_time()
            try:
                with trio.fail_after(_OPERATION_TIMEOUT):
                    await operation(client, next(self._numbers))
                outcomes.seconds[name].append(trio.current_time() - began)
            except (Error, trio.TooSlowError) as error:
                outcomes.errors.append(f"{name}: {error!r}")

        operations = self._connect, self._publish, self._subscribe, self._store
        async with open_nursery() as nursery:
            for turn in range(math.ceil(duration / _OPERATION_INTERVAL)):
                client = self._clients[turn % len(self._clients)]
                for name, operation in zip(OPERATIONS, operations, strict=True):
                    nursery.start_soon(run, name, operation, client)
                await trio.sleep(_OPERATION_INTERVAL)
        return outcomes

    async def _connect(self, _: Peer, number: int) -> None:
        newcomer = await self._swarm.client()
        await newcomer.lookup(str(number))
        await self._swarm.leave(newcomer)

    async def _publish(self, client: Peer, number: int) -> None:
        await client.publish("lab.up", {"n": number}, wait="delivered")

    async def _subscribe(self, client: Peer, number: int) -> None:
        async with client.subscribe(subject := f"lab.down.{number}") as events:
            await self._host.publish(subject)
            await events.receive()

    async def _store(self, client: Peer, number: int) -> None:
        bucket, value = client.bucket("lab"), b"%d" % number
        await bucket.put(key := f"key-{number}", value)
        if not (entry := await bucket.get(key)) or entry.value != value:
            raise Unavailable("a write was not read back")


@contextlib.asynccontextmanager
async def open_honest(swarm: Swarm, host: Peer) -> AsyncIterator[HonestClients]:
    async def read(events: Subscription) -> None:
        while True:
            await events.receive()

    honest = HonestClients(swarm, host, [await swarm.client() for _ in range(_CLIENTS)])
    await host.bucket("lab").put(LARGE_KEY, bytes(LARGE_VALUE))
    async with (
        host.subscribe(STALLED),
        host.subscribe("lab.up") as events,
        open_background() as nursery,
    ):
        nursery.start_soon(read, events)
        await honest.work(_CLIENTS * _OPERATION_INTERVAL)  # so that each has advertised
        yield honest
