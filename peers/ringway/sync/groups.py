"""Process groups."""

import threading
from typing import Self

import ringway
from ringway.bridge.groups import BaseGroup
from ringway.bridge.mirror import described_by, without_async
from ringway.bridge.receiving import NOTHING
from ringway.bridge.steps import block_on
from ringway.groups import GroupSnapshot, Message, Order, View
from ringway.groups.inbox import StateCall
from ringway.sync.base import Block, wait_for_item


class Group(Block[ringway.Group], BaseGroup):
    __doc__ = without_async(ringway.Group.__doc__)

    @described_by(ringway.Group.send)
    def send(self, value: object, *, order: Order = "total") -> None:
        if self._post(value, order):
            block_on(self._wait_for_room())

    def receive(self, timeout: float | None = None) -> Message | View:
        """The next message or view. A wait that ends in `TimeoutError` loses nothing."""
        return wait_for_item(self._incoming, self._take, None, timeout)

    @described_by(ringway.Group.snapshot)
    def snapshot(self) -> GroupSnapshot:
        return block_on(self._snapshot())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message | View:
        try:
            while (item := self._take()) is NOTHING:
                block_on(self._incoming.refill(iterating=True))
        except StopAsyncIteration:
            raise StopIteration from None
        return item

    def _caller(self) -> object:
        return threading.get_ident()

    def _answer_unprompted(self, call: StateCall) -> None:
        """A snapshot has to wait, as the program may be between a change and its `send`."""
        if not call.recording:
            threading.Thread(target=self._answer, args=(call,), daemon=True).start()
