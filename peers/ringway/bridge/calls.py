"""Handlers that run outside the peer's thread, and the calls that they make in turn."""

import inspect
import math
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import trio

from ringway.calls import OutcomeUnknown, protocol
from ringway.calls.handlers import as_handler
from ringway.calls.protocol import Value
from ringway_overlay import codec
from ringway_overlay.errors import BadInput

T = TypeVar("T")


class RunningHandler:
    """The handler and the deadline of the call that is being handled.

    The call's Trio task makes it, and the handler then runs in that task's context.
    """

    def __init__(self, handler: object) -> None:
        self.handler = handler
        self.deadline = trio.current_effective_deadline()
        _handling.set(self)

    def end(self) -> None:
        """Tasks that the handler has started outlive the call."""
        self.handler, self.deadline = None, math.inf


_handling: ContextVar[RunningHandler] = ContextVar("handling")


def is_inside(handler: object) -> bool:
    return (handling := _handling.get(None)) is not None and handling.handler is handler


def passing_deadline_on(call: Callable[[], Awaitable[T]]) -> Callable[[], Awaitable[T]]:
    """A call that a handler makes has no more time than the call that it is handling."""
    deadline = handling.deadline if (handling := _handling.get(None)) else math.inf

    async def work() -> T:
        with trio.move_on_at(deadline):
            return await call()
        raise OutcomeUnknown("the call that is being handled has reached its deadline")

    return work


def snapshot(value: object, noun: str) -> object:
    """A copy that the program cannot change while the peer's thread reads it."""
    return codec.decode(protocol.encode_value(value, noun), Value)


class ThreadHandler:
    """Runs each call in a thread.

    A thread cannot be cancelled, so it counts against the concurrency until it has ended.
    """

    def __init__(self, served: object) -> None:
        if inspect.iscoroutinefunction(served):
            raise _not_plain()
        self.threads = trio.CapacityLimiter(1)
        self._handler = as_handler(served)

    async def __call__(self, request: object) -> object:
        return await trio.to_thread.run_sync(
            self._handle,
            request,
            RunningHandler(self),
            abandon_on_cancel=True,
            limiter=self.threads,
        )

    async def wait_until_idle(self) -> None:
        self.threads.total_tokens = 1
        async with self.threads:
            pass

    def _handle(self, request: Any, handling: RunningHandler) -> object:
        try:
            if inspect.iscoroutine(reply := self._handler(request)):
                reply.close()
                raise _not_plain()
            return snapshot(reply, "reply")
        finally:
            handling.end()


def _not_plain() -> BadInput:
    return BadInput("ringway.sync serves plain functions: for `async def`, use ringway.asyncio")
