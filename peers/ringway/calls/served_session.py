"""The server's end of a session: reading a caller's batches, within its tenant's limits."""

import contextlib
import math
from collections.abc import Awaitable

import trio

from ringway.calls import protocol
from ringway.calls.batching import BatchWriter
from ringway.calls.executor import TRANSFER_TIMEOUT, CallExecutor, ServedAttempt
from ringway.calls.handlers import Caller, context_for
from ringway.calls.protocol import HEARTBEAT_INTERVAL, CallerBatch, Start, decode_value
from ringway.service import PeerContext
from ringway_overlay.errors import Unavailable
from ringway_overlay.limits import Busy
from ringway_overlay.link.errors import Reset
from ringway_overlay.packing import unpack
from ringway_overlay.rpc import Stream
from ringway_overlay.tasks import Signal, open_background

# Seconds of work that a tenant is charged, as for a batch of requests to a Raft group.
_BATCH_COST, _ITEM_COST, _BYTE_COST = 50e-6, 10e-6, 2e-9


class ServedSession:
    """It lasts until its caller closes it, is taken for dead, or takes no more replies."""

    def __init__(
        self,
        context: PeerContext,
        executor: CallExecutor,
        stream: Stream,
        opening: protocol.OpenSession,
    ) -> None:
        remote = stream.remote
        self.stream, self.is_shared = stream, not opening.is_single
        self.tenant, self.payer = remote.chain.tenant, stream.tenant
        self.attempts: dict[int, ServedAttempt] = {}
        self.unsent: list[ServedAttempt] = []  # whose outcomes are in the writer's backlog
        self.writer = BatchWriter(self._wrap)
        self.writer.on_backlog_sent = self._on_backlog_sent
        caller = Caller(remote.id, remote.chain.name)
        self.handler_context = context_for(executor.handler_context, caller)
        self._context, self._executor, self._resume = context, executor, opening.resume
        self._scope = trio.CancelScope()
        self._has_room = Signal()
        self._stuck_since = math.inf
        self.caller = executor.attach(self, (remote.id, remote.incarnation))

    async def run(self) -> None:
        try:
            with self._scope:
                async with open_background() as nursery:
                    nursery.start_soon(self.writer.run, self.stream)
                    nursery.start_soon(self._keep_watch)
                    self.writer.add(self._executor.terms)
                    if self._resume is not None and not self._executor.resume(self, self._resume):
                        raise Unavailable("it no longer has the call")
                    with contextlib.suppress(trio.EndOfChannel):
                        await self.stream.receive_each(self._on_batch)
            self.writer.flush()
        finally:
            self._executor.detach(self, may_resume=isinstance(self.stream.error, Reset | Busy))
            self._on_backlog_sent()

    def send(self, item: protocol.ServerItem, size: int = 0) -> None:
        self.writer.add(item, size, at_once=size > 0 and not self.attempts)

    def close(self) -> None:
        self._scope.cancel()

    def _on_batch(self, message: bytes) -> Awaitable[None] | None:
        items = unpack(message, CallerBatch).items
        cost = _BATCH_COST + len(items) * _ITEM_COST + len(message) * _BYTE_COST
        if self.writer.backlog or not self._context.budgets.try_to_afford(self.payer, cost):
            return self._take_later(items, cost)
        self._take(items)
        return None

    async def _take_later(self, items: list[protocol.CallerItem], cost: float) -> None:
        while self.writer.backlog:  # or a caller that reads nothing could pile up answers
            await self._has_room.wait()
        await self._context.budgets.afford(self.payer, cost)
        self._take(items)

    def _take(self, items: list[protocol.CallerItem]) -> None:
        executor = self._executor
        self._context.require_open()
        self.writer.target_size = len(items)
        for item in items:
            if type(item) is Start:
                executor.start(self, item, decode_value(item.request, self.stream))
            elif isinstance(item, protocol.Reserve):
                executor.reserve(self, item.number)
            elif attempt := self.attempts.get(item.number):
                if isinstance(item, protocol.Announce):
                    executor.announce(attempt, item.timeout)
                else:
                    executor.drop(attempt)

    async def _keep_watch(self) -> None:
        """Send heartbeats, and end the session if its caller keeps the service waiting."""
        while True:
            await trio.sleep(HEARTBEAT_INTERVAL)
            now = trio.current_time()
            if self.writer.backlog or (self._executor.has_ended and not self.attempts):
                self._stuck_since = min(self._stuck_since, now)
                if now > self._stuck_since + TRANSFER_TIMEOUT:
                    raise Unavailable("its replies were not taken in time")
            elif self.attempts and self.stream.drained:
                self.writer.flush()

    def _wrap(self, items: list[protocol.ServerItem]) -> protocol.ServerBatch:
        return protocol.ServerBatch(items, *self._executor.load_for(self.caller))

    def _on_backlog_sent(self) -> None:
        self._stuck_since = math.inf
        self._has_room.notify()
        while self.unsent:
            self._executor.release(self.unsent.pop())
