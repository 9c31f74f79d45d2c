"""Being in a process group, for a program that is on another thread.

Items cross in batches, and each call for the program's state keeps its place among them. So the
state function runs in the program's own `receive`, and never on the peer's thread. The state goes
back by the same queue as the program's messages, which keeps it in order with those too.
"""

import abc
import functools
import threading
from typing import Any

import ringway
from ringway.bridge.handles import BaseBlock
from ringway.bridge.jobs import PortalJob
from ringway.bridge.mirror import Handle
from ringway.bridge.portal import Portal
from ringway.bridge.receiving import NOTHING, Nothing, OnDemandQueue
from ringway.bridge.steps import Latch, Steps, wait_for_either
from ringway.groups import Message, Order, View
from ringway.groups.core.messages import VALUE_OVERHEAD
from ringway.groups.handle import HasLeft, encode_message
from ringway.groups.inbox import Delivery, Item, StateCall
from ringway.groups.membership import OUTBOX_LIMIT
from ringway_overlay.tasks import EndpointClosed


class IncomingItems(OnDemandQueue[Item]):
    def __init__(self, portal: Portal, group: ringway.Group) -> None:
        super().__init__(portal)
        self._group = group

    async def _fetch(self, most: int | None, iterating: bool) -> list[Item]:
        try:
            while not (items := (inbox := self._group._member().inbox).take_many()):
                await inbox.wait()
            return items
        except HasLeft:
            if iterating:
                raise StopAsyncIteration from None
            raise


class BaseGroup(BaseBlock[ringway.Group], abc.ABC):
    def __init__(self, maker: Handle[Any], inner: ringway.Group) -> None:
        super().__init__(maker, inner)
        inner._on_call = self._on_call
        self._incoming = IncomingItems(self._portal, inner)
        self._view: View
        self._receiver: object = None  # the task or the thread that last came to receive
        self._sends = 0
        self._unchecked_weight = 0  # of what has been sent since the group was seen to have room
        self._posting, self._answering = threading.Lock(), threading.Lock()
        self._early_calls: list[StateCall] = []  # that were brought forward
        self._has_early_call = Latch()

    @property
    def name(self) -> str:
        return self._inner.name

    @property
    def view(self) -> View:
        """The last view that `receive` has given, or before that the one in which it joined."""
        self._inner._joined()
        return self._view

    @property
    def state(self) -> Any:
        """A member's state as of the view in which this one joined, or None if none had any."""
        return self._inner.state

    @abc.abstractmethod
    def _caller(self) -> object:
        """The present task or thread."""

    @abc.abstractmethod
    def _answer_unprompted(self, call: StateCall) -> None:
        """On the peer's thread: have a call answered while the program is not receiving."""

    def _post(self, value: object, order: Order) -> bool:
        """Queue a message, and return whether the caller must then wait for room."""
        self._portal.require_usable()
        data, membership = encode_message(value, order), self._inner._member()
        membership.require_backlog_bounded()
        with self._posting:
            self._sends += 1
            if not self._portal.post(functools.partial(membership.send, order, data)):
                raise EndpointClosed()
        self._unchecked_weight += len(data) + VALUE_OVERHEAD
        return self._unchecked_weight >= OUTBOX_LIMIT

    def _wait_for_room(self) -> Steps[None]:
        yield from self._portal.run(self._inner._wait_for_room)
        self._unchecked_weight = 0

    def _take(self) -> Message | View | Nothing:
        self._receiver = self._caller()
        while (item := self._incoming.take()) is not NOTHING:
            self._inner._joined().inbox.taken += 1  # or a long batch would look like a stall
            if isinstance(item, Delivery):
                return item.decode()
            if isinstance(item, View):
                self._view = item
                return item
            self._answer(item)
        return NOTHING

    def _answer(self, call: StateCall) -> None:
        """The state must not lack a send that another thread has queued ahead of it."""
        with self._answering:
            while not call.is_claimed:
                sends, state = self._sends, self._inner._encoded_state()
                with self._posting:
                    if sends == self._sends or not call.recording:
                        self._portal.post(functools.partial(call.answer, state))
                        call.is_claimed = True

    def _snapshot(self) -> Steps[ringway.GroupSnapshot]:
        is_receiver = self._receiver in (None, self._caller())

        async def work() -> ringway.GroupSnapshot:
            if is_receiver and self._receiver:
                self._inner._member().inbox.put_back(self._incoming.clear())
            return await self._inner._snapshot(is_receiver=is_receiver and bool(self._receiver))

        self._portal.require_usable()
        job = PortalJob(work)
        try:
            self._portal.submit(job)
            while not job.done.is_set:
                self._has_early_call = Latch()
                for call in self._early_calls if is_receiver else ():
                    self._answer(call)
                yield from wait_for_either(self._has_early_call, job.done)
        except BaseException as interruption:
            yield from self._portal.cancel(job, interruption)
            raise
        return job.result()

    # The rest runs on the peer's thread.

    async def _enter(self) -> None:
        await super()._enter()
        self._view, self._receiver, self._early_calls = self._inner.view, None, []

    async def _leave(self, error: BaseException | None) -> None:
        try:
            await super()._leave(error)
        finally:
            self._incoming.clear()

    def _on_call(self, call: StateCall) -> None:
        """The call stays at the head of the inbox, so no message is applied before its answer."""
        self._early_calls = [each for each in self._early_calls if not each.is_claimed] + [call]
        self._has_early_call.set()
        self._answer_unprompted(call)
