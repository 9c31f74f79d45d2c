"""The publisher's end of a feed: it carries one subscription's backlog, through any outage."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import trio

from ringway.content import Selector
from ringway.directory import LeaseKey
from ringway.pubsub.backlog import Backlog
from ringway.pubsub.log import Log, Record
from ringway.pubsub.protocol import FAREWELL, FEED, SUB, Accept, Farewell, Gap, Offer, Receipt
from ringway.pubsub.rights import Permission
from ringway_overlay import codec
from ringway_overlay.errors import Denied, Error, Unavailable
from ringway_overlay.link import Abandoned, Calls, Contact, Left, Stream
from ringway_overlay.world import Signal, open_background

_BATCH = 48 << 10
_MAX_ANSWER = 256
_RETRY = 0.25
_RETRY_AFTER_REFUSAL = 3.0
_TIME_TO_CLOSE = 5.0


class Feed:
    """It is owed no event up to the seq `after`, and only the subscriber knows from when it is.

    Until that has been heard, the backlog is a guess: what was published `since` a given time.
    """

    def __init__(
        self,
        subscriber: Contact,
        number: int,
        selector: Selector,
        log: Log,
        on_change: Callable[["Feed", int], None],
        *,
        after: int,
        since: float,
    ) -> None:
        self.key: LeaseKey = subscriber.id, number
        self.subscriber = subscriber
        self.selector = selector
        self.attached = False
        self.ended = False  # by the subscriber, for good
        self.refusal: Error | None = None  # why the subscriber turned the last stream down
        self.created = self.last_progress = trio.current_time()
        self.last_heard = -math.inf
        self.last_queued = 0  # the seq
        self.skipped = False  # it holds nobody back until it has caught up
        self.held_others = 0.0  # seconds, since it last caught up
        self.dropped = 0  # events given up, which no flush has reported yet
        self.delivered = 0
        self._log = log
        self._after = after
        self._accepted = False  # ever
        self._permission: Permission | None = None  # None while unknown, or if it has no limit
        self._on_change = on_change
        self._closing = False
        self._wake = Signal()
        self._scope = trio.CancelScope()
        self.backlog = self._owed(after, since, accounted=0)

    @property
    def complete_through(self) -> int:
        """The seq up to which the subscriber is known to lack nothing."""
        return self._log.last_seq if self._accepted and not self.backlog else self._after

    def wants(self, subject: str, attributes: dict[str, Any]) -> bool:
        return self.selector.matches(subject, attributes) and (
            not self._permission or self._permission.allows(subject, attributes)
        )

    def queue(self, record: Record) -> None:
        if not self.backlog.queued:
            if not self.backlog:
                self.last_progress = record.time  # it cannot have stalled while owed nothing
                if self._accepted:
                    self._after = record.seq - 1
            self._wake.notify()
        self.backlog.queued.append(record)
        self.last_queued = record.seq

    def on_log_trimmed(self) -> None:
        self.dropped += self.backlog.drop_through(self._log.forgotten.seq)

    def close(self) -> None:
        """End an open stream in good order, so that the subscriber knows that it lacks nothing."""
        self._closing = True
        self._scope.deadline = trio.current_time() + _TIME_TO_CLOSE * self.attached
        self._wake.notify()

    async def run(self, calls: Calls) -> None:
        with self._scope:
            while not self._closing:
                try:
                    await self._attach(calls)
                except (Abandoned, Left, trio.EndOfChannel):
                    self.ended = True
                except Unavailable:
                    self.refusal = None
                except Error as refusal:
                    self.refusal = refusal
                self.attached = False
                self._on_change(self, 0)
                if self.ended:
                    return
                await trio.sleep(_RETRY_AFTER_REFUSAL if self.refusal else _RETRY)

    async def say_farewell(self, calls: Calls) -> None:
        """Tell the subscriber what it will now never get."""
        if self.backlog:
            farewell = Farewell(self.key[1], self.backlog.total() if self._accepted else None)
            with contextlib.suppress(Error):
                await calls.call(self.subscriber, FAREWELL, farewell)

    async def _attach(self, calls: Calls) -> None:
        with contextlib.ExitStack() as stack:
            try:
                stream = await calls.open_stream(self.subscriber, FEED, Offer(self.key[1]))
                permission = Permission.of(stack.enter_context(stream).remote.chain, SUB)
                permission.require_pattern(self.selector.pattern)
            except Denied:  # by us: a subscriber without the right is owed nothing
                self.ended = True
                return
            self._permission = None if permission.unlimited else permission
            await self._carry(stream)

    async def _carry(self, stream: Stream) -> None:
        offered, offered_seq = trio.current_time(), self._log.last_seq
        accept = await stream.receive(Accept, _MAX_ANSWER)
        if not self._accepted:
            self._begin(accept, offered, offered_seq)
        self.attached, self.refusal = True, None
        self._on_receipt(Receipt(accept.received), self.backlog.resume(accept.received))
        async with open_background() as nursery:
            nursery.start_soon(self._send, stream)
            while True:
                receipt = await stream.receive(Receipt, _MAX_ANSWER)
                self._on_receipt(receipt, self.backlog.acknowledge(receipt.received))

    async def _send(self, stream: Stream) -> None:
        while not self._closing:
            await stream.wait_for_room()
            if items := self.backlog.take(_BATCH):
                stream.send_nowait(codec.join(items))
            else:
                await self._wake.wait()
        stream.send_nowait(last=True)

    def _begin(self, accept: Accept, offered: float, offered_seq: int) -> None:
        """Replace the guess with what is owed, now that the subscriber has said when it began."""
        if accept.age is None:
            self._after, since = offered_seq, -math.inf
        else:
            # The subscriber read its clock after we read ours, so this errs on the early side.
            self._after, since = max(self._after, accept.received), offered - accept.age
        self.backlog = self._owed(self._after, since, accept.accounted)
        if self._log.has_all(after=self._after, since=since):
            self.dropped = 0
        self._accepted = True

    def _owed(self, after: int, since: float, accounted: int) -> Backlog:
        log = self._log
        records = filter(self._wants_record, log.tail(after=after, since=since))
        gap = None if log.has_all(after=after, since=since) else Gap(log.forgotten.seq, None)
        return Backlog(records, gap, accounted)

    def _wants_record(self, record: Record) -> bool:
        event = record.decode()
        return self.wants(event.subject, event.attributes)

    def _on_receipt(self, receipt: Receipt, delivered: int) -> None:
        self.last_heard = trio.current_time()
        if not receipt.stalled:
            self.last_progress = self.last_heard
        if not self.backlog:
            self.skipped, self.held_others = False, 0.0
        self._after = max(self._after, receipt.received)
        self._wake.notify()  # the window may have room again
        self._on_change(self, delivered)
