"""Nurseries that raise plain exceptions, so that callers need no `except*`."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import TypeVar

import trio

from ringway_overlay.errors import Error

T = TypeVar("T")


@asynccontextmanager
async def open_nursery() -> AsyncIterator[trio.Nursery]:
    """A nursery that raises a lone exception as itself, and not in a group.

    Of several `Error`s it raises the first. A group with any other exception stays whole, so that
    no bug is hidden.
    """
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
    except BaseExceptionGroup as group:
        # A cancellation that is dropped here comes back at the next checkpoint.
        errors = [each for each in group.exceptions if not isinstance(each, trio.Cancelled)]
        if len(errors) > 1 and not all(isinstance(each, Error) for each in errors):
            raise
        error = (errors or group.exceptions)[0]
    else:
        return
    # Raised outside the `except`, so that the group does not become its context.
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context
        del error, errors, context  # its traceback has this frame, and a cycle would keep them all


@asynccontextmanager
async def open_background() -> AsyncIterator[trio.Nursery]:
    """As `open_nursery`, but its tasks are cancelled at the end of the block."""
    async with open_nursery() as nursery:
        yield nursery
        nursery.cancel_scope.cancel()


async def concurrently(steps: Iterable[Callable[[], Awaitable[object]]]) -> None:
    """Run each step in a task of its own, and wait for all. It raises as `open_nursery` does."""
    async with open_nursery() as nursery:
        for step in steps:
            nursery.start_soon(step)


async def for_each(items: Iterable[T], action: Callable[[T], Awaitable[object]]) -> None:
    """As `concurrently`, with one action that is applied to all the items at once."""
    async with open_nursery() as nursery:
        for item in items:
            nursery.start_soon(action, item)
