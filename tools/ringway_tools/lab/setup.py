"""What one run of an experiment is given, and the world that it runs in."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from random import Random
from typing import TypeVar

import trio

from ringway.testing import SimulatedWorld, Swarm, open_swarm, simulate
from ringway_tools.limits import allow_many_sockets

T = TypeVar("T")

LATENCY = 0.05  # the mean one-way delay in simulation, as in the Chord paper


@dataclass(frozen=True)
class Setup:
    on: str
    overlay: str
    parameters: dict[str, int | str]
    peers: int
    seed: int

    def run(self, experiment: Callable[[Swarm, Random], Awaitable[T]]) -> T:
        """On UDP the seed picks the workload, but never keys or identities."""

        async def main(world: SimulatedWorld | None) -> T:
            async with open_swarm(
                self.peers, self.overlay, world=world, **self.parameters
            ) as swarm:
                return await experiment(swarm, Random(self.seed))

        if self.on == "sim":
            return simulate(main, seed=self.seed, latency=LATENCY)
        allow_many_sockets()
        return trio.run(main, None)
