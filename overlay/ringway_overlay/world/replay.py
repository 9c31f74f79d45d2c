"""Replaying a simulation from its seed, and pausing tasks.

Only here are Trio's private hooks touched.
"""

import math
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import trio
import trio._core._run as scheduler

from ringway_overlay.tasks.nurseries import open_background
from ringway_overlay.world.simulated import TICK, Conditions, SimulatedWorld

T = TypeVar("T")


def simulate(
    main: Callable[[SimulatedWorld], Awaitable[T]],
    seed: int = 0,
    *,
    tick: float = TICK,
    **conditions: Any,
) -> T:
    """Run `main(world)` in virtual time, and return what it returns.

    Deliveries and timers are rounded up to a `tick`, and a longer one takes less processor time.
    Other keywords are the fields of `Conditions`: `loss=0.05`, `latency=0.05` and so on.
    """

    async def run() -> T:
        world = SimulatedWorld(seed, Conditions(**conditions), tick)
        async with open_background() as nursery:
            nursery.start_soon(world.timers.run)
            return await main(world)

    hooks: Any = scheduler
    before = hooks._ALLOW_DETERMINISTIC_SCHEDULING, hooks._r.getstate()
    hooks._ALLOW_DETERMINISTIC_SCHEDULING = True
    hooks._r.seed(seed)
    try:
        return trio.run(run, clock=_VirtualClock())
    finally:
        hooks._ALLOW_DETERMINISTIC_SCHEDULING = before[0]
        hooks._r.setstate(before[1])


class _VirtualClock(trio.abc.Clock):
    """It jumps whenever no task can run. Trio's own takes a further turn of the loop to do so."""

    def start_clock(self) -> None:
        self._now = 0.0
        self._runner = scheduler.GLOBAL_RUN_CONTEXT.runner

    def current_time(self) -> float:
        return self._now

    def deadline_to_sleep_time(self, deadline: float) -> float:
        if deadline == math.inf or self._runner.waiting_for_idle:
            return deadline - self._now
        self._now = max(self._now, deadline)
        return 0


class ProcessPause(trio.abc.Instrument):
    """Keeps a task and all below it from running, as SIGSTOP would, until its `end`."""

    def __init__(self, root: trio.lowlevel.Task) -> None:
        self._root = root
        self._runnable = scheduler.GLOBAL_RUN_CONTEXT.runner.runq
        self._held: list[trio.lowlevel.Task] = []
        trio.lowlevel.add_instrument(self)

    def task_scheduled(self, task: trio.lowlevel.Task) -> None:
        above = task
        while above is not self._root and above.parent_nursery:
            above = above.parent_nursery.parent_task
        if above is self._root:
            self._held.append(self._runnable.pop())

    def end(self) -> None:
        trio.lowlevel.remove_instrument(self)
        self._runnable.extend(self._held)
