"""Running a simulation so that its seed replays it. Only here are Trio's private hooks touched."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import trio
import trio._core._run as scheduler
import trio.testing

from ringway_overlay.world.simulated import Conditions, SimulatedWorld
from ringway_overlay.world.tasks import open_background

T = TypeVar("T")


def simulate(main: Callable[[SimulatedWorld], Awaitable[T]], seed: int = 0, **conditions: Any) -> T:
    """Run `main(world)` in virtual time, and return what it returns.

    The keywords are the fields of `Conditions`: `loss=0.05`, `latency=0.05` and so on.
    """

    async def run() -> T:
        world = SimulatedWorld(seed, Conditions(**conditions))
        async with open_background() as nursery:
            nursery.start_soon(world.timers.run)
            return await main(world)

    hooks: Any = scheduler
    before = hooks._ALLOW_DETERMINISTIC_SCHEDULING, hooks._r.getstate()
    hooks._ALLOW_DETERMINISTIC_SCHEDULING = True
    hooks._r.seed(seed)
    try:
        return trio.run(run, clock=trio.testing.MockClock(autojump_threshold=0))
    finally:
        hooks._ALLOW_DETERMINISTIC_SCHEDULING = before[0]
        hooks._r.setstate(before[1])
