"""One peer's memory and processor time, in a process that it shares with many others."""

import gc
import sys
import time
import types
from typing import Self

import trio

from ringway import Peer
from ringway.inspection import Internals
from ringway.testing import SimulatedWorld
from ringway_overlay.link.demux import Datagrams
from ringway_overlay.world.timers import Timers

_SHARED = (type, types.ModuleType, types.CodeType, SimulatedWorld, Timers, trio.lowlevel.Task)
_SHARED_IN_TRIO = ("Runner", "CancelStatus")


def _root_task(peer: Peer) -> trio.lowlevel.Task:
    return Internals(peer).context.nursery.parent_task


def memory_of(peer: Peer) -> int:
    """The bytes of all objects that the peer and its tasks refer to, short of the world."""
    tasks = [root := _root_task(peer)]
    for task in tasks:
        tasks += (child for nursery in task.child_nurseries for child in nursery.child_tasks)
    pending: list[object] = [peer, *(task.coro for task in tasks if task is not root)]
    seen = {id(vars(module)) for module in list(sys.modules.values()) if module}
    size = sum(map(sys.getsizeof, tasks))
    while pending:
        if id(each := pending.pop()) not in seen:
            seen.add(id(each))
            if not isinstance(each, _SHARED) and type(each).__name__ not in _SHARED_IN_TRIO:
                size += sys.getsizeof(each)
                pending += gc.get_referents(each)
    return size


class Stopwatch(trio.abc.Instrument):
    """Times a peer's tasks and its handling of datagrams, but not its timers.

    The collector is held off, as its pauses are for the whole simulation's objects.
    """

    def __init__(self, world: SimulatedWorld, peer: Peer) -> None:
        self.total = self.longest = self.elapsed = 0.0
        self._world = world
        self._endpoint = peer._endpoint
        self._root = _root_task(peer)
        self._step_began: float | None = None

    def __enter__(self) -> Self:
        self._world.detach(address := self._endpoint.port.address)
        self._world.attach(address, self._receive)
        trio.lowlevel.add_instrument(self)
        self.elapsed = -trio.current_time()
        return self

    def __exit__(self, *_: object) -> None:
        trio.lowlevel.remove_instrument(self)
        self.elapsed += trio.current_time()

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        while task is not self._root and task.parent_nursery:
            task = task.parent_nursery.parent_task
        if task is self._root:
            self._start()

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        self._stop()

    def _receive(self, batch: Datagrams) -> None:
        self._start()
        self._endpoint.demux.receive(batch)
        self._stop()

    def _start(self) -> None:
        gc.disable()
        self._step_began = time.thread_time()

    def _stop(self) -> None:
        if self._step_began is not None:
            seconds, self._step_began = time.thread_time() - self._step_began, None
            self.total, self.longest = self.total + seconds, max(self.longest, seconds)
            gc.enable()
