"""A stream on which events leave a publisher or a relay: what feeds and branches have in common."""

import abc
import math
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import TypeVar, TypeVarTuple

import trio

from ringway.content import Cover, Uncovered
from ringway.pubsub import quotas
from ringway.pubsub.fanout.backlog import Backlog
from ringway.pubsub.fanout.placement import Trees
from ringway.pubsub.fanout.recipient import Recipient
from ringway.pubsub.log import EventRecord, RecordBatch
from ringway.pubsub.protocol import RECEIPT_PERIOD, Origin
from ringway_overlay import packing
from ringway_overlay.access import GrantId
from ringway_overlay.identity import Id
from ringway_overlay.limits import SharedMemoryQuota
from ringway_overlay.link import Contact
from ringway_overlay.rpc import Rpc, Stream, StreamMethod
from ringway_overlay.tasks import Backoff, Signal

Arguments = TypeVarTuple("Arguments")
Request = TypeVar("Request")

_BATCH_SIZE, _SMALL_BATCH_SIZE = 48 << 10, 2 << 10
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 1.0
_CLOSE_TIMEOUT = 5.0


@dataclass
class Sender:
    """A peer, as one that sends events: its own, or those that it relays."""

    id: Id
    rpc: Rpc
    random: Random
    nursery: trio.Nursery
    trees: Trees
    sent: int = 0  # copies of events, to other peers
    memory_quota: SharedMemoryQuota = field(
        default_factory=SharedMemoryQuota
    )  # of the members that clients have it serve

    def start(
        self, task: Callable[[*Arguments], Awaitable[object]], *arguments: *Arguments
    ) -> None:
        """Do nothing once the peer is closing, when calls may still arrive."""
        if not self.nursery.cancel_scope.cancel_called:
            self.nursery.start_soon(task, *arguments)


@dataclass
class TreeNode:
    """What the outlets share that carry one publisher's events from one peer."""

    sender: Sender
    origin: Origin | None  # None at the publisher itself
    tenant: GrantId | None = None  # at a relay: the publisher's
    changed: Signal = field(default_factory=Signal)
    last_seq: int = 0
    is_forfeit: Callable[[EventRecord], bool] | None = (
        None  # once a renewal has narrowed our rights
    )
    delivered: int = 0
    reached: int = 0  # subscriptions that have acknowledged an event


class Downstream(abc.ABC):
    def __init__(self, node: TreeNode, backlog: Backlog) -> None:
        self.backlog = backlog
        self.cover = Cover() if node.sender.trees.covering else Uncovered()  # of its members
        self.attached = False
        self.full = False  # it waits for a program, and not for the network
        self.created = self.last_progress = trio.current_time()
        self.last_heard = -math.inf
        self.last_queued = max((record.seq for record in backlog), default=0)
        self.held_others = 0.0  # seconds, since it last caught up
        self.unheard = 0.0  # seconds for which an answer has been due, and its link silent
        self.lagging = 0.0  # seconds for which it has been owed events, and full
        self._node = node
        self._stream: Stream | None = None
        self._idle_on: Stream | None = None  # that stream, while its task waits for events
        self._orders: deque[bytes] = deque()  # items that go ahead of all events
        self._closing = False
        self._held_back = False  # a batch waits for room in a client's share
        self._wake = Signal()
        self._scope = trio.CancelScope()

    @property
    @abc.abstractmethod
    def peer(self) -> Contact | None: ...

    @property
    @abc.abstractmethod
    def recipients(self) -> Collection[Recipient]: ...

    @abc.abstractmethod
    def owed(self, run: RecordBatch, matching: Sequence[int]) -> Sequence[int]:
        """Which it is owed, of the events in a run that its cover matches."""

    @abc.abstractmethod
    def pinned(self) -> Iterable[EventRecord]:
        """The records that the publisher's log should keep for it, oldest first."""

    @abc.abstractmethod
    async def _run(self) -> None: ...

    @property
    def complete_through(self) -> int:
        """The seq up to which it lacks nothing that it was offered."""
        return oldest.seq - 1 if (oldest := self.backlog.oldest) else self._node.last_seq

    @property
    def awaits_answer(self) -> bool:
        return bool(self.backlog) or not self.attached

    def has_sent(self, seq: int) -> bool:
        gone_out = self.attached and self._stream is not None and self._stream.drained
        gone_out &= not self._held_back
        return self.backlog.oldest_seq > seq or (gone_out and self.backlog.oldest_unsent_seq > seq)

    def queue(self, records: Sequence[EventRecord], *, at_once: bool = False) -> None:
        """They wait for its task's turn, unless they are to go `concurrently` and that task is idle."""
        backlog, was_empty = self.backlog, not self.backlog.queued
        if not backlog:  # it cannot have stalled while it was owed nothing
            self.last_progress = trio.current_time()
        backlog.extend(records)
        self.last_queued = records[-1].seq
        if was_empty and not (at_once and self._send_now()):
            self._wake.notify()

    def listen(self, elapsed: float) -> None:
        """Count silence tick by tick, so that our own process's pauses are not held against it."""
        heard = self._stream and self._stream.last_heard >= trio.current_time() - elapsed
        self.unheard = self.unheard + elapsed if self.awaits_answer and not heard else 0.0
        self.lagging = self.lagging + elapsed if self.full and self.backlog else 0.0

    def start(self) -> None:
        async def run(scope: trio.CancelScope) -> None:
            with scope:
                await trio.lowlevel.checkpoint_if_cancelled()
                await self._run()

        self._scope = trio.CancelScope()
        self._node.sender.start(run, self._scope)

    def close(self) -> None:
        """End an open stream in good order, so that the other side knows that it lacks nothing."""
        self._closing = True
        if self.attached:
            self._scope.deadline = trio.current_time() + _CLOSE_TIMEOUT
            self._wake.notify()
        else:
            self._scope.cancel()

    def interrupt(self) -> None:
        """Stop at once, as what is still owed will go another way."""
        self._scope.cancel()
        if self._stream:
            self._stream.interrupt()
        self._stream, self._idle_on, self.attached = None, None, False

    async def _open(self, to: Contact, method: StreamMethod[Request], request: Request) -> Stream:
        rpc, tenant = self._node.sender.rpc, self._node.tenant
        if tenant and not rpc.is_linked(to.id):  # on a client's word
            via = to.via.addresses if to.via and not rpc.is_linked(to.via.id) else ()
            await rpc.budgets.afford(tenant, quotas.dial_cost(to.addresses + via), spare=True)
        return await rpc.open_stream(to, method, request)

    async def _send(self, stream: Stream) -> None:
        if self._node.is_forfeit and (lost := self.backlog.forfeit(self._node.is_forfeit)):
            for recipient in self.recipients:
                recipient.last_dropped, recipient.unreported = lost[-1].seq, None
                recipient.cause = "was owed what our renewed capability does not allow"
        while not self._closing:
            await stream.wait_for_room()
            await trio.lowlevel.checkpoint_if_cancelled()  # the backlog may be another's by now
            if self._orders:
                stream.send_nowait(packing.join(self._take_orders()))
            elif items := self.backlog.take(
                _BATCH_SIZE if stream.may_send(_BATCH_SIZE) else _SMALL_BATCH_SIZE
            ):
                if stream.remote.chain.tenant:
                    await self._wait_for_share(stream, sum(map(len, items)))
                self._send_batch(stream, items)
            elif not (stream.drained or stream.error):
                await stream.wait_until_drained()
            else:
                self._node.changed.notify()
                await self._wait_for_events(stream)
        stream.send_nowait(last=True)

    def _send_now(self) -> bool:
        """Return whether that leaves its task nothing to do."""
        stream, queued = self._idle_on, self.backlog.queued
        if not stream or stream.error or self._orders or self._closing:
            return False
        if len(queued[0].item) <= _BATCH_SIZE and stream.may_send(_BATCH_SIZE, 0.5):
            self._send_batch(stream, self.backlog.take(_BATCH_SIZE))
        return stream.drained and not queued

    def _send_batch(self, stream: Stream, items: list[bytes]) -> None:
        if items:
            stream.send_nowait(packing.join(items))
            sender = self._node.sender
            sender.sent += len(items) * (stream.remote.id != sender.id)

    async def _wait_for_events(self, stream: Stream) -> None:
        self._idle_on = stream
        try:
            await self._wake.wait()
        finally:
            if self._idle_on is stream:
                self._idle_on = None

    async def _wait_for_share(self, stream: Stream, size: int) -> None:
        """Subscribers that are stalled get only half, so that they do not stop the others."""
        backoff = Backoff(self._node.sender.random, _FIRST_PAUSE, _LONGEST_PAUSE)
        try:
            while True:
                stalled = self.full and trio.current_time() < self.last_heard + 2 * RECEIPT_PERIOD
                if stream.may_send(size, 0.5 if stalled else 0.875):
                    return
                self._held_back = True
                await backoff.wait()
        finally:
            self._held_back = False

    def _take_orders(self) -> list[bytes]:
        orders: list[bytes] = []
        size = 0
        while self._orders and size < _BATCH_SIZE:
            orders.append(self._orders.popleft())
            size += len(orders[-1])
        return orders

    def _on_answer(self, *, full: bool, stalled: bool) -> None:
        self.attached, self.full = True, full
        self.last_heard = trio.current_time()
        if not stalled:
            self.last_progress = self.last_heard
        if not self.backlog:
            self.held_others = 0.0
        if self.backlog.queued:
            self._wake.notify()  # the window may have room again
        self._node.changed.notify()
