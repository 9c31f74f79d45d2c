"""Jobs that a program gives the peer's thread, and the Trio tasks that run them.

To make a task and its cancel scope costs more than many a job does. So a task that has finished a
job waits for another, inside the same scope. It ends once that scope has been cancelled.
"""

from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

import trio

from ringway.bridge.steps import Latch
from ringway_overlay.tasks import EndpointClosed

T = TypeVar("T")

_MAX_IDLE_WORKERS = 256


class PortalJob(Generic[T]):
    """One async function to run on the peer's thread, and its result or exception."""

    __slots__ = ("_outcome", "_work", "done", "scope")

    def __init__(self, work: Callable[[], Awaitable[T]]) -> None:
        self.done = Latch()
        self.scope: trio.CancelScope | None = None  # from its start to its end
        self._work = work
        self._outcome: tuple[T] | Exception | None = None

    async def run(self) -> None:
        try:
            self._outcome = (await self._work(),)
        except Exception as error:  # noqa: BLE001 - it is raised in the program
            self._outcome = error
        finally:
            self.scope = None
            self.done.set()

    def cancel(self) -> None:
        if self.scope:
            self.scope.cancel()
        else:
            self.done.set()

    def result(self) -> T:
        if isinstance(self._outcome, tuple):
            return self._outcome[0]
        raise self._outcome or EndpointClosed()


class Workers:
    """Starts each job at once: in an idle task, or else in a new one."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._idle: dict[_Worker, None] = {}

    @property
    def busy(self) -> int:
        return len(self._nursery.child_tasks) - len(self._idle)

    def start(self, job: PortalJob[Any]) -> None:
        if self._idle:
            self._idle.popitem()[0].resume(job)
        else:
            self._nursery.start_soon(_Worker(self._idle, job).run)


class _Worker:
    def __init__(self, idle: "dict[_Worker, None]", job: PortalJob[Any]) -> None:
        self._idle, self._job = idle, job
        self._scope = job.scope = trio.CancelScope()
        self._task: trio.lowlevel.Task

    def resume(self, job: PortalJob[Any]) -> None:
        self._job, job.scope = job, self._scope
        trio.lowlevel.reschedule(self._task)

    async def run(self) -> None:
        self._task = trio.lowlevel.current_task()
        with self._scope:
            while True:
                await self._job.run()
                del self._job  # with its result
                if len(self._idle) >= _MAX_IDLE_WORKERS:
                    return
                self._idle[self] = None
                await trio.lowlevel.wait_task_rescheduled(self._abort)

    def _abort(self, raise_cancel: object) -> trio.lowlevel.Abort:
        del self._idle[self]
        return trio.lowlevel.Abort.SUCCEEDED
