"""Calls of the Trio API that call a function of the program's, such as `Bucket.update`.

The function must not run on the peer's thread, where it could hold up the heartbeats, and could not
call Ringway. So Trio is given an async stand-in, which hands its argument to the waiting caller
and waits for the result. The retries stay in the Trio API.
"""

from collections.abc import Awaitable, Callable
from typing import Any, Generic, Self, TypeVar

import trio

from ringway.bridge.jobs import PortalJob
from ringway.bridge.portal import Portal
from ringway.bridge.steps import Latch, Steps, wait_for_either

T = TypeVar("T")

StandIn = Callable[[Any], Awaitable[Any]]


class CallbackRelay(Generic[T]):
    """Inside its `with`, a caller gives an `answer` for each `argument`, and then has the `result`.

    An exception that leaves the block, such as the function's own, cancels the call.
    """

    def __init__(self, portal: Portal, call: Callable[[StandIn], Awaitable[T]]) -> None:
        self.argument: Any = None
        self._portal = portal
        self._job = PortalJob(lambda: call(self._stand_in))
        self._asked = Latch()
        self._answer: object = None
        self._answered: trio.Event | None = None  # from the first question on

    def __enter__(self) -> Self:
        self._portal.require_usable()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._job.done.is_set:
            self._portal.post(self._job.cancel)

    def is_asked(self) -> Steps[bool]:
        """Let the call go on, until it has an argument for the function or has ended."""
        self._portal.require_usable()  # the function may have forked
        self._asked = Latch()
        try:
            if self._answered is not None:
                self._portal.post(self._answered.set)
            else:
                self._portal.submit(self._job)
            yield from wait_for_either(self._asked, self._job.done)
        except BaseException as interruption:
            yield from self._portal.cancel(self._job, interruption)
            raise
        return not self._job.done.is_set

    def answer(self, result: object) -> None:
        self._answer = result

    def result(self) -> T:
        return self._job.result()

    async def _stand_in(self, argument: object) -> object:
        self.argument, self._answered = argument, (answered := trio.Event())
        self._asked.set()
        await answered.wait()
        return self._answer
