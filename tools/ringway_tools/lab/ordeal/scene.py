"""One ordeal: users work through faults, everything heals, and the checkers judge."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Protocol

import trio

from ringway import Peer
from ringway_overlay.world import open_background, open_nursery
from ringway_tools.lab.ordeal.agenda import Agenda
from ringway_tools.lab.ordeal.cast import Cast
from ringway_tools.lab.ordeal.excuses import Excuses
from ringway_tools.lab.ordeal.faults import ONLY_SIMULATED, Faults
from ringway_tools.lab.referee import Referee, until
from ringway_tools.lab.setup import Bench, Experiment
from ringway_tools.rows import Row

_STRIKING = (0.05, 0.8)  # the part of the operations in which faults begin
_LONGEST_SETTLING = 100.0

# Given a kind of fault, it waits for a telling moment, and names the hosts to strike first.
Aim = Callable[[str], Awaitable[list[Peer]]]


class Ordeal(Experiment):
    """An experiment that plays a scene."""

    tick = 0.01
    blames_peers = True

    def conditions(self, seed: int) -> dict[str, float]:
        """Where a sync takes no time, as with state in memory, writes take a shorter path."""
        return super().conditions(seed) | ({} if seed % 4 else {"sync_time": 0.0})


class Part(Protocol):
    """One service's users, and its checker."""

    async def start(self) -> None:
        """Before any operation or fault. What is to go on runs in the scene's `background`."""

    async def play(self) -> None:
        """Take operations from the agenda until it is over."""

    async def finish(self) -> None:
        """All has healed, so the last operations have no excuse."""

    def judge(self) -> tuple[int, Row]:
        """Tell the referee of violations. Return how many operations succeeded, and figures."""


class Scene:
    def __init__(
        self,
        bench: Bench,
        cast: Cast,
        agenda: Agenda,
        background: trio.Nursery,
        aftermaths: trio.Nursery,
    ) -> None:
        self.swarm, self.random = bench.swarm, bench.random
        self.cast = cast
        self.agenda = agenda
        self.background = background
        self.excuses = Excuses(bench.swarm, cast, aftermaths)
        self.faults = Faults(bench, cast, self.excuses)
        self.referee = Referee()
        self.recovered: dict[str, Callable[[], bool]] = {}  # what must hold before parts `finish`
        self._is_simulated = bench.world is not None

    async def run(
        self, parts: Sequence[Part], strikes: int, kinds: Sequence[str], aim: Aim | None = None
    ) -> Row:
        random, referee = self.random, self.referee
        kinds = [kind for kind in kinds if self._is_simulated or kind not in ONLY_SIMULATED]

        async def strike() -> None:
            kind = random.choice(kinds)
            await self.agenda.reach(random.uniform(*_STRIKING))
            aimed = await aim(kind) if aim else []
            await until(lambda: len(self.cast.hosts) > 1)  # or it would strike nobody
            await self.faults.strike(kind, aimed)

        await at_once(part.start for part in parts)
        await at_once([*(part.play for part in parts), *[strike] * strikes])
        await self._await_regrouping()
        await at_once(part.finish for part in parts)
        succeeded, figures = zip(*(part.judge() for part in parts), strict=True)
        return {
            "struck": self.faults.timeline,
            "succeeded": referee.require_success(sum(succeeded), self.agenda.operations),
            **{name: value for row in figures for name, value in row.items()},
            "excused": sum(row.get("excused", 0) for row in figures),
            **referee.conclude(),
        }

    async def _await_regrouping(self) -> None:
        with self.referee.insist("regrouping"):
            await self.swarm.settle(_LONGEST_SETTLING)
            await until(lambda: self.excuses.are_over)
        for what, condition in self.recovered.items():
            with self.referee.insist(what):
                await until(condition)


@contextlib.asynccontextmanager
async def open_scene(
    bench: Bench, clients: int, operations: int, leisure: float = 1
) -> AsyncIterator[Scene]:
    cast = Cast(bench.swarm, [await bench.swarm.client() for _ in range(clients)])
    async with open_background() as background, open_background() as aftermaths:
        yield Scene(bench, cast, Agenda(operations, leisure, bench.random), background, aftermaths)


async def at_once(steps: Iterable[Callable[[], Awaitable[object]]]) -> None:
    async with open_nursery() as nursery:
        for step in steps:
            nursery.start_soon(step)
