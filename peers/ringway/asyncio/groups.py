"""Process groups."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any, Self

import ringway
from ringway.asyncio.base import Block
from ringway.bridge.asyncio_loop import wait_on
from ringway.bridge.groups import BaseGroup
from ringway.bridge.mirror import described_by
from ringway.bridge.publishing import YIELD_EVERY
from ringway.bridge.receiving import NOTHING
from ringway.groups import GroupSnapshot, Message, Order, View
from ringway.groups.inbox import StateCall


class Group(Block[ringway.Group], BaseGroup):
    __doc__ = ringway.Group.__doc__

    _loop: asyncio.AbstractEventLoop
    _reads = 0
    _is_opening = False

    @described_by(Block.open)
    async def open(self) -> Self:
        self._loop, self._is_opening = asyncio.get_running_loop(), True
        try:
            return await super().open()
        finally:
            self._is_opening = False
            self._loop.call_soon(self._answer_early_calls)

    @described_by(ringway.Group.send)
    async def send(self, value: object, *, order: Order = "total") -> None:
        if self._post(value, order):
            await wait_on(self._wait_for_room())
        elif not self._sends % YIELD_EVERY:
            await asyncio.sleep(0)

    @described_by(ringway.Group.receive)
    async def receive(self) -> Message | View:
        return await self._receive(iterating=False)

    @described_by(ringway.Group.snapshot)
    async def snapshot(self) -> GroupSnapshot:
        return await wait_on(self._snapshot())

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Coroutine[Any, Any, Message | View]:
        return self._receive(iterating=True)

    async def _receive(self, *, iterating: bool) -> Message | View:
        self._reads += 1
        if not self._reads % YIELD_EVERY:
            await asyncio.sleep(0)
        while (item := self._take()) is NOTHING:
            await wait_on(self._incoming.refill(iterating=iterating))
        return item

    def _caller(self) -> object:
        return asyncio.current_task()

    def _answer_unprompted(self, call: StateCall) -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed, and its program is gone
            self._loop.call_soon_threadsafe(self._answer_early_calls)

    def _answer_early_calls(self) -> None:
        """Not until `open` has returned, or a snapshot would miss the state that it brings."""
        for call in () if self._is_opening else self._early_calls:
            self._answer(call)
