"""Writing to an `everywhere` bucket, and watching the write spread among all hosts."""

from collections.abc import Callable
from dataclasses import dataclass

import trio

from ringway import Peer, Unavailable
from ringway.inspection import Internals
from ringway.store.gossip import RumourPolicy
from ringway.store.hosting import StoreServer
from ringway.store.shard import WHOLE, Replica, ShardId, Write, covers
from ringway_overlay.tasks import open_background, open_nursery
from ringway_tools.lab.experiment import Environment
from ringway_tools.lab.traffic import TrafficMeter

_BUCKET = "rumours"
_VALUE = bytes(100)
_SPREAD_TIMEOUT = 300.0
_POLL_INTERVAL = 0.1


@dataclass(frozen=True)
class Outbreak:
    """What became of one write. Amounts are for each host."""

    delays: list[float]  # in seconds, for each other host that it reached
    residue: float
    tellings: float
    calls: float
    datagrams: float


class Population:
    """The swarm's hosts, as a population in which one write at a time spreads."""

    def __init__(self, env: Environment) -> None:
        self._swarm, self._random = env.swarm, env.random
        self._services = {host: _service_of(host) for host in env.swarm.peers}
        self._mongers = [each.everywhere_sync.monger for each in self._services.values()]
        self._replicas: list[Replica] = []
        self._written: list[Write] = []

    async def acquaint(self) -> None:
        """Create the bucket, and wait until every host has found its partners."""
        await self._swarm.peers[0].bucket(_BUCKET, everywhere=True).put("key", _VALUE)
        for service in self._services.values():
            self._replicas.append(await service.context.replicas.open(ShardId(_BUCKET, WHOLE)))
            service.everywhere.on_write.append(lambda _, write: self._written.append(write))
        partners = [service.everywhere_sync.partners for service in self._services.values()]
        await _until(lambda: all(each.settled for each in partners), "finding partners")
        await _until(lambda: len({each.digest for each in self._replicas}) == 1, "the first write")

    def adopt(self, policy: RumourPolicy, *, anti_entropy: bool) -> None:
        for service in self._services.values():
            service.everywhere_sync.monger.adopt(policy)
            service.everywhere_sync.rumours_only = not anti_entropy

    async def outbreak(self, *, until_all: bool = False) -> Outbreak:
        """Write at a random host, and watch until nobody is interested, or until all have it."""
        source = self._random.choice(self._swarm.peers)
        hosts, delays = len(self._services), list[float]()
        tellings, calls = self._counts()
        meter = TrafficMeter(self._swarm)
        await source.bucket(_BUCKET).put("key", _VALUE)
        began, write = trio.current_time(), self._written.pop()

        async def watch(service: StoreServer, replica: Replica) -> None:
            while not covers(replica.vector, write.vector):
                await service.context.replicas.changed.wait()
            delays.append(trio.current_time() - began)

        def is_over() -> bool:
            reached = len(delays) == hosts - 1 or not until_all
            return reached and not any(monger.hot for monger in self._mongers)

        async with open_background() as nursery:
            for (host, service), replica in zip(
                self._services.items(), self._replicas, strict=True
            ):
                if host is not source:
                    nursery.start_soon(watch, service, replica)
            await _until(is_over, "a rumour")
        outbreak = Outbreak(
            delays,
            residue=1 - (len(delays) + 1) / hosts,
            tellings=(self._counts()[0] - tellings) / hosts,
            calls=(self._counts()[1] - calls) / hosts,
            datagrams=meter.sent()[0] / hosts,
        )
        await self._level(write)
        return outbreak

    async def _level(self, write: Write) -> None:
        """Hand the write to those that it missed, so that the next does not drag it along."""
        async with open_nursery() as nursery:
            for replica in self._replicas:
                nursery.start_soon(replica.apply, write)

    def _counts(self) -> tuple[int, int]:
        mongers = self._mongers
        return sum(each.tellings for each in mongers), sum(each.calls_made for each in mongers)


def _service_of(host: Peer) -> StoreServer:
    service = Internals(host).store.server
    assert service, "every host has one"
    return service


async def _until(condition: Callable[[], bool], what: str) -> None:
    deadline = trio.current_time() + _SPREAD_TIMEOUT
    while not condition():
        if trio.current_time() > deadline:
            raise Unavailable(f"{what} has taken more than {_SPREAD_TIMEOUT:.0f} s")
        await trio.sleep(_POLL_INTERVAL)
