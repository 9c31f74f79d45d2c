"""The sending end of a subscriber stream, which serves one subscription directly.

The stream is reopened after every failure, until its owner removes it or the subscriber ends it.
Each `Accept` says how far the subscriber has got, and sending resumes from there.
"""

import contextlib
from collections.abc import Collection, Iterable, Sequence
from typing import Protocol

import trio

from ringway.permissions import Permission
from ringway.pubsub.fanout.backlog import Backlog
from ringway.pubsub.fanout.downstream import Downstream, TreeNode
from ringway.pubsub.fanout.recipient import Recipient
from ringway.pubsub.log import EventRecord, RecordBatch
from ringway.pubsub.protocol import FAREWELL, FEED, SUB, Accept, Farewell, Receipt, StreamOffer
from ringway_overlay.errors import Error, TooLarge, Unavailable
from ringway_overlay.limits import Busy
from ringway_overlay.link import Abandoned, Contact, Left, PeerRevoked
from ringway_overlay.packing import unpack
from ringway_overlay.rpc import Stream
from ringway_overlay.tasks import jittered, open_background

REJOIN_DELAY = 10.0  # seconds after a failure, before the recipient may go behind a relay again

_MAX_REPLY_SIZE = 256  # bytes of an `Accept` or a `Receipt`
_ATTEMPT_COST = 200e-6  # seconds that the subscriber's tenant pays for each reopening
_RETRY_INTERVAL = 0.25  # seconds before a broken stream is reopened
_BUSY_RETRY_INTERVAL = 1.0
_REFUSED_RETRY_INTERVAL = 3.0


class SubscriberStreamOwner(Protocol):
    """The publisher or the relay that has the stream. Either callback may interrupt it."""

    async def on_first_accept(
        self, stream: "SubscriberStream", accept: Accept, offered: float
    ) -> None:
        """An unconfirmed recipient has said when its subscription was entered."""

    def on_broken(self, stream: "SubscriberStream") -> None: ...


class SubscriberStream(Downstream):
    """Sends one recipient its backlog, limited to the events that its rights allow."""

    def __init__(
        self, node: TreeNode, recipient: Recipient, backlog: Backlog, owner: SubscriberStreamOwner
    ) -> None:
        super().__init__(node, backlog)
        self.recipient = recipient
        self.cover.add(recipient.selector)
        self.ended = False  # by the subscriber, for good
        self.expelled = False  # revoked: nobody waits for it, though it may return renewed
        self.refusal: Error | None = None  # why the subscriber turned the last stream down
        self.last_error = ""  # why the last stream broke
        self.busy = False  # whether that was because we are over our quota at the subscriber
        self.skipped = False  # it holds nobody back until it has caught up
        self.direct_until: float | None = None  # it joins no relay before then, or while behind
        self._owner = owner
        self._permission: Permission | None = None  # None while unknown, or if it has no limit
        self._is_new: bool | None = None  # whether it has yet to get any event of this publisher

    @property
    def peer(self) -> Contact:
        return self.recipient.subscriber

    @property
    def recipients(self) -> Collection[Recipient]:
        return (self.recipient,)

    def owed(self, batch: RecordBatch, matching: Sequence[int]) -> Sequence[int]:
        records, subjects, attributes = batch
        if records[0].seq <= self.recipient.after:
            matching = [at for at in matching if records[at].seq > self.recipient.after]
        if permission := self._permission:
            return [at for at in matching if permission.allows(subjects[at], attributes[at])]
        return matching

    def pinned(self) -> Iterable[EventRecord]:
        return self.backlog.queued

    def may_move(self, now: float) -> bool:
        """Whether the recipient may move behind a relay. After trouble it must first catch up."""
        keeps_up = self.attached and not (self.full or self.backlog.queued)
        if self.skipped or self.backlog.has_gap:
            self.direct_until = self.direct_until or now
        elif self.direct_until is not None and now >= self.direct_until and keeps_up:
            self.direct_until = None
        return self.direct_until is None

    async def say_farewell(self) -> None:
        """Tell the subscriber how many events it will now never get."""
        if self.backlog:
            farewell = Farewell(self.recipient.number, self.backlog.total())
            with contextlib.suppress(Error):
                await self._node.sender.rpc.call(self.peer, FAREWELL, farewell)

    async def _run(self) -> None:
        while not self._closing:
            try:
                await self._attach()
            except (Abandoned, Left, trio.EndOfChannel):
                self.ended = True
            except Unavailable as error:
                self.refusal, self.last_error, self.busy = None, str(error), isinstance(error, Busy)
                self.expelled |= isinstance(error, PeerRevoked) and not self._stream
            except Error as refusal:
                self.refusal, self.busy = refusal, False
                if self._stream and not self._stream.remote.is_host:  # a client is not trusted
                    self.refusal = Unavailable(f"subscriber {self.peer} refused events: {refusal}")
            self._stream, self.attached = None, False
            await trio.lowlevel.checkpoint_if_cancelled()
            if self._closing:
                return
            self.direct_until = max(self.direct_until or 0, trio.current_time() + REJOIN_DELAY)
            self._owner.on_broken(self)
            pause = _BUSY_RETRY_INTERVAL if self.busy else _RETRY_INTERVAL
            pause = _REFUSED_RETRY_INTERVAL if self.refusal else pause
            await trio.sleep(jittered(self._node.sender.random, pause))
            await self._node.sender.rpc.budgets.afford(self.recipient.tenant, _ATTEMPT_COST)

    async def _attach(self) -> None:
        recipient = self.recipient
        offer = StreamOffer(recipient.number, self._node.origin, recipient.selector.pattern.text)
        with await self._open(self.peer, FEED, offer) as stream:
            self._stream, self.expelled = stream, False
            if permission := self._permission_of(stream):
                await self._carry(stream, None if permission.unlimited else permission)
            else:
                self.ended = True

    def _permission_of(self, stream: Stream) -> Permission | None:
        """The subscriber's rights, or None if they do not allow this subscription at all."""
        try:
            permission = Permission.shown(stream.remote.chain, SUB, self._node.sender.rpc.budgets)
        except TooLarge:
            return None
        return permission if permission.allows_pattern(self.recipient.selector.pattern) else None

    async def _carry(self, stream: Stream, permission: Permission | None) -> None:
        offered = trio.current_time()
        accept = await stream.receive(Accept, _MAX_REPLY_SIZE)
        await trio.lowlevel.checkpoint_if_cancelled()
        unchecked = permission is not self._permission
        if not self.recipient.confirmed:
            await self._owner.on_first_accept(self, accept, offered)
            await trio.lowlevel.checkpoint_if_cancelled()
        self._permission = permission
        if permission and unchecked:
            self.backlog = self.backlog.restricted(lambda record: record.passes(permission.allows))
        self._resume(accept)
        async with open_background() as nursery:
            nursery.start_soon(self._send, stream)
            await stream.receive_each(self._on_receipt, _MAX_REPLY_SIZE)

    def _on_receipt(self, message: bytes) -> None:
        receipt = unpack(message, Receipt)  # it has no `Any`, so the decoder checks all of it
        self._count(self.backlog.acknowledge(receipt.received))
        self._on_reply(full=receipt.full, stalled=receipt.stalled)

    def _resume(self, accept: Accept) -> None:
        delivered = self.backlog.resume(accept.received)
        self.backlog.accounted, self.refusal = accept.accounted, None
        self.busy = False
        if self._is_new is None:
            self._is_new = accept.accounted <= delivered
        self._count(delivered)
        self._on_reply(full=accept.full, stalled=accept.full)

    def _count(self, delivered: int) -> None:
        self._node.delivered += delivered
        if delivered and self._is_new:
            self._node.reached += 1
            self._is_new = False
        if not self.backlog:
            self.skipped = False
