"""Where a swarm's peers run: on simulated machines, or on ports of this machine's loopback."""

import contextlib
import os
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, Protocol

from ringway_overlay.world import Address, Port, Receiver, World
from ringway_overlay.world.disk import MemoryDisk
from ringway_overlay.world.real import RealWorld, open_real_world
from ringway_overlay.world.simulated import Machine, SimulatedWorld


class Site(Protocol):
    """What outlasts a peer's process."""

    ip: str
    disk: MemoryDisk
    side: int


class Stage(Protocol):
    random: Random

    def secret(self, size: int) -> bytes: ...

    def new_site(self) -> Site: ...

    def boot(self, site: Any) -> contextlib.AbstractAsyncContextManager[World]: ...

    def partition(self, sites: Iterable[Any]) -> None: ...

    def heal(self) -> None: ...


class SimulatedStage:
    def __init__(self, world: SimulatedWorld) -> None:
        self.random = world.random
        self._world = world

    def secret(self, size: int) -> bytes:
        return self.random.randbytes(size)

    def new_site(self) -> Machine:
        return self._world.add_machine()

    def boot(self, site: Machine) -> contextlib.AbstractAsyncContextManager[World]:
        return contextlib.nullcontext(self._world.boot(site))

    def partition(self, sites: Iterable[Machine]) -> None:
        self._world.partition(sites)

    def heal(self) -> None:
        self._world.heal()


@dataclass(eq=False)
class _LoopbackSite:
    ip: str = "127.0.0.1"
    disk: MemoryDisk = field(default_factory=MemoryDisk)
    side: int = 0


class LoopbackStage:
    def __init__(self) -> None:
        self.random = Random()
        self._sites: dict[Address, _LoopbackSite] = {}
        self._sides = 0

    def secret(self, size: int) -> bytes:
        return os.urandom(size)

    def new_site(self) -> _LoopbackSite:
        return _LoopbackSite()

    @contextlib.asynccontextmanager
    async def boot(self, site: _LoopbackSite) -> AsyncIterator[World]:
        sites = self._sites

        class Partitionable(RealWorld):
            def bind(self, listen: Address | None, receiver: Receiver) -> Port:
                def receive(batch: Sequence[tuple[bytes, Address]]) -> None:
                    receiver([each for each in batch if sites.get(each[1], site).side == site.side])

                port = super().bind(listen or (site.ip, 0), receive)
                sites[port.address] = site
                return port

            def report_bug(self, error: Exception) -> None:
                raise error

        async with open_real_world(site.disk, Partitionable) as world:
            yield world

    def partition(self, sites: Iterable[_LoopbackSite]) -> None:
        self._sides += 1
        for site in sites:
            site.side = self._sides

    def heal(self) -> None:
        for site in self._sites.values():
            site.side = 0
