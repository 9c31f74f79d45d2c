"""Waiting, and running handlers, on a program's asyncio loop."""

import asyncio
import contextlib
import inspect
import sys
import weakref
from collections import deque
from collections.abc import Callable
from typing import TypeVar

import trio

from ringway.bridge.calls import RunningHandler, snapshot
from ringway.bridge.portal import Portal
from ringway.bridge.steps import Latch, Steps, failure_in
from ringway.calls.handlers import as_handler
from ringway_overlay.errors import BadInput, Unavailable

T = TypeVar("T")

POLL_INTERVAL = 0.2  # for what nothing announces: an interrupt, or a loop that stops or closes

_waits = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, "_LoopWaits"]()


def require_loop() -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        raise BadInput("ringway.asyncio is for asyncio: under Trio, use ringway itself") from None


async def failure_on_loop(error: BaseException | None) -> BaseException | None:
    """When a program raises or exits, `asyncio.run` cancels its other tasks while it handles that.

    A plain callback sees what is being handled there, which a task that was cancelled cannot.
    """
    if isinstance(error, asyncio.CancelledError):
        handled: list[BaseException | None] = []
        asyncio.get_running_loop().call_soon(lambda: handled.append(sys.exception()))
        with contextlib.suppress(asyncio.CancelledError):  # the first one is still on its way out
            await asyncio.sleep(0)
        error = next(filter(None, handled), error)
    return failure_in(error)


async def wait_on(steps: Steps[T]) -> T:
    try:
        latch = next(steps)
        while True:
            try:
                await (asyncio.sleep(0) if latch.is_set else _wait(latch))
            except asyncio.CancelledError as cancellation:
                latch = steps.throw(cancellation)
            else:
                latch = next(steps)
    except StopIteration as end:
        result: T = end.value
    except BaseException:
        steps.close()
        raise
    return result


async def _wait(latch: Latch) -> None:
    loop, woken = asyncio.get_running_loop(), asyncio.Event()
    if (waits := _waits.get(loop)) is None:
        waits = _waits[loop] = _LoopWaits()
        loop.call_later(POLL_INTERVAL, waits.poll, loop)
    waits.count += 1
    try:
        with latch.waking(lambda: waits.end_soon(loop, woken)):
            if not latch.is_set:
                await woken.wait()
    finally:
        waits.count -= 1


class _LoopWaits:
    """The waits of one loop's tasks. Those that end before the loop has woken share one wake-up."""

    def __init__(self) -> None:
        self.count = 0
        self._ending: deque[asyncio.Event] = deque()
        self._is_waking = False

    def end_soon(self, loop: asyncio.AbstractEventLoop, woken: asyncio.Event) -> None:
        """From any thread."""
        self._ending.append(woken)
        if not self._is_waking:
            self._is_waking = True
            _post(loop, self._end_now)

    def poll(self, loop: asyncio.AbstractEventLoop) -> None:
        """A Jupyter kernel acts on an interrupt only once something else wakes its loop."""
        if self.count:
            loop.call_later(POLL_INTERVAL, self.poll, loop)
        else:
            del _waits[loop]
        self._end_now()  # in case Ctrl-C has cut the last one short

    def _end_now(self) -> None:
        self._is_waking = False
        while self._ending:
            self._ending.popleft().set()


def _post(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    with contextlib.suppress(RuntimeError):  # the loop is closed, and its tasks are gone
        loop.call_soon_threadsafe(callback)


class TaskCanceller:
    """Cancels the present task once a latch is set, as `asyncio.timeout` does at a deadline."""

    def __init__(self, latch: Latch) -> None:
        task = asyncio.current_task()
        assert task, "asyncio runs coroutines as tasks"
        self._task = task
        self._earlier_requests = task.cancelling()
        self._has_cancelled = self._is_finished = False
        self._listening = contextlib.ExitStack()
        self._listening.enter_context(latch.waking(self._cancel_soon))
        if latch.is_set:
            self._cancel_soon()

    def finish(self) -> bool:
        """Withdraw its cancellation, and return whether that was the task's only new one."""
        self._is_finished = True
        self._listening.close()
        return self._has_cancelled and self._task.uncancel() <= self._earlier_requests

    def _cancel_soon(self) -> None:
        _post(self._task.get_loop(), self._cancel)

    def _cancel(self) -> None:
        if not (self._is_finished or self._has_cancelled):
            self._has_cancelled = self._task.cancel()


class AsyncioHandler:
    """Runs each call as a task of the program's loop, and cancels that with the call."""

    def __init__(self, portal: Portal, served: object) -> None:
        self._portal = portal
        self._handler = as_handler(served)
        self._loop = asyncio.get_running_loop()

    @property
    def has_lost_its_loop(self) -> bool:
        return self._loop.is_closed()

    async def __call__(self, request: object) -> object:
        handling, done = RunningHandler(self), trio.Event()
        task: asyncio.Task[tuple[object] | BaseException]

        def begin() -> None:
            nonlocal task
            task = self._loop.create_task(self._handle(request, handling))
            task.add_done_callback(lambda _: self._portal.post(done.set))

        self._loop.call_soon_threadsafe(begin)  # in a copy of this task's context
        try:
            await done.wait()
        except trio.Cancelled:
            _post(self._loop, lambda: task.cancel())
            while self._loop.is_running() and not (done.is_set() or self._portal.is_aborted):
                with trio.move_on_after(
                    POLL_INTERVAL, shield=True
                ):  # it holds its slot until it ends
                    await done.wait()
            raise
        if task.cancelled():
            raise Unavailable("the handler's task was cancelled")
        if isinstance(outcome := task.result(), BaseException):
            raise outcome
        return outcome[0]

    async def _handle(
        self, request: object, handling: RunningHandler
    ) -> tuple[object] | BaseException:
        try:
            reply = self._handler(request)
            return (snapshot(await reply if inspect.isawaitable(reply) else reply, "reply"),)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - the caller is told
            return error
        finally:
            handling.end()
