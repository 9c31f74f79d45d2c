"""One test: workloads run through faults, everything heals, and the checkers judge."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from random import Random
from typing import Protocol

import trio

from ringway import Peer
from ringway_overlay.tasks import Signal, concurrently, open_background
from ringway_tools.lab.checker import Checker, until
from ringway_tools.lab.experiment import Environment, Experiment
from ringway_tools.lab.nemesis.allowed_anomalies import AllowedAnomalies
from ringway_tools.lab.nemesis.disk_faults import DiskFaults
from ringway_tools.lab.nemesis.faults import ONLY_SIMULATED, Nemesis
from ringway_tools.lab.nemesis.membership_faults import MembershipFaults
from ringway_tools.lab.nemesis.moments import CriticalMoments
from ringway_tools.lab.nemesis.nodes import Nodes
from ringway_tools.rows import Row

_FAULT_WINDOW = (0.05, 0.8)  # faults begin between these shares of the operations
_CONVERGENCE_TIMEOUT = 100.0

# Given a kind of fault, it waits for a critical moment, and returns the hosts to strike first.
Aim = Callable[[str], Awaitable[list[Peer]]]


class OperationGenerator:
    """A run's stock of operations, from which every user takes the next until none is left."""

    def __init__(self, operations: int, think_factor: float, random: Random) -> None:
        """Users wait `think_factor` times longer than usual between operations."""
        self.operations = operations
        self.begun = 0
        self._think_factor = think_factor
        self._random = random
        self._progress = Signal()

    def take(self) -> bool:
        """Take an operation, and return whether one was left."""
        if self.is_over:
            return False
        self.begun += 1
        self._progress.notify()
        return True

    @property
    def is_over(self) -> bool:
        return self.begun == self.operations

    async def reach(self, share: float) -> None:
        """Wait until so much of the work has begun."""
        while self.begun < share * self.operations:
            await self._progress.wait()

    async def think(self, mean: float) -> None:
        with trio.move_on_after(self._think_factor * self._random.expovariate(1 / mean)):
            await self.reach(1)


class NemesisExperiment(Experiment):
    """An experiment that runs a `NemesisTest`."""

    tick = 0.01
    blames_peers = True

    def conditions(self, seed: int) -> dict[str, float]:
        """Where a sync takes no time, as with state in memory, writes take a shorter path."""
        return super().conditions(seed) | ({} if seed % 4 else {"sync_time": 0.0})


class Workload(Protocol):
    """One service's users, and its checker. A test calls these methods in this order."""

    async def setup(self) -> None:
        """Before any operation or fault. Lasting tasks run in the test's `background`."""

    async def run(self) -> None:
        """Take operations from the generator until none is left."""

    async def final(self) -> None:
        """Make the last operations. All has healed, so they must succeed."""

    def check(self) -> tuple[int, Row]:
        """Tell the checker of violations. Return how many operations succeeded, and figures."""


class NemesisTest:
    """What the workloads of one run share: the nodes, the generator, the nemesis, the checker."""

    def __init__(
        self,
        env: Environment,
        nodes: Nodes,
        generator: OperationGenerator,
        background: trio.Nursery,
        recoveries: trio.Nursery,
    ) -> None:
        self.swarm, self.random = env.swarm, env.random
        self.nodes = nodes
        self.generator = generator
        self.background = background
        self.anomalies = AllowedAnomalies(env.swarm, nodes, recoveries)
        self.nemesis = Nemesis(env, nodes, self.anomalies)
        self.checker = Checker()
        self.moments = CriticalMoments(env, nodes)
        self.disks = DiskFaults(env, nodes, self.nemesis, self.anomalies)
        membership = MembershipFaults(env, nodes, self.nemesis, self.anomalies, self.checker)
        self.nemesis.kinds |= self.disks.kinds | membership.kinds
        self.recovered: dict[str, Callable[[], bool]] = {}  # must all hold before `final`
        self._is_simulated = env.world is not None

    async def run(
        self,
        workloads: Sequence[Workload],
        strikes: int,
        kinds: Sequence[str],
        aim: Aim | None = None,
    ) -> Row:
        random, checker, nemesis = self.random, self.checker, self.nemesis
        kinds = [kind for kind in kinds if self._is_simulated or kind not in ONLY_SIMULATED]

        async def strike() -> None:
            kind = random.choice(kinds)
            await self.generator.reach(random.uniform(*_FAULT_WINDOW))
            aimed = await aim(kind) if aim else []
            await until(lambda: len(self.nodes.hosts) > nemesis.spared)  # or it would strike nobody
            await nemesis.strike(kind, aimed)

        await concurrently(workload.setup for workload in workloads)
        await concurrently([*(workload.run for workload in workloads), *[strike] * strikes])
        await until(lambda: nemesis.has_healed)  # of the faults that an aim or a workload began
        await self._await_regrouping()
        await concurrently(workload.final for workload in workloads)
        succeeded, figures = zip(*(workload.check() for workload in workloads), strict=True)
        return {
            "struck": nemesis.timeline,
            "succeeded": checker.require_success(sum(succeeded), self.generator.operations),
            **{name: value for row in figures for name, value in row.items()},
            **checker.conclude(),
        }

    async def _await_regrouping(self) -> None:
        with self.checker.insist("regrouping"):
            await self.swarm.settle(_CONVERGENCE_TIMEOUT)
            await until(lambda: self.anomalies.are_over)
        for what, condition in self.recovered.items():
            with self.checker.insist(what):
                await until(condition)


@contextlib.asynccontextmanager
async def open_nemesis_test(
    env: Environment, clients: int, operations: int, think_factor: float = 1
) -> AsyncIterator[NemesisTest]:
    nodes = Nodes(env.swarm, [await env.swarm.client() for _ in range(clients)])
    generator = OperationGenerator(operations, think_factor, env.random)
    async with open_background() as background, open_background() as recoveries:
        yield NemesisTest(env, nodes, generator, background, recoveries)
