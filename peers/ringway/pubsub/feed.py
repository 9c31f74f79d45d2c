"""The publisher's end of a feed: it carries one subscription's backlog, through any outage."""

import contextlib
import math
from collections.abc import Callable

import trio

from ringway.content import Selector
from ringway.directory import LeaseKey
from ringway.pubsub.log import Backlog, Log, Record
from ringway.pubsub.protocol import FAREWELL, FEED, SUB, Accept, Farewell, Offer
from ringway.pubsub.rights import Permission
from ringway_overlay import codec
from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.link import Abandoned, Calls, Contact, Left, Stream
from ringway_overlay.world import Signal, open_background

_BATCH = 48 << 10
_RETRY = 0.25


class Feed:
    def __init__(
        self,
        subscriber: Contact,
        number: int,
        selector: Selector,
        log: Log,
        owed_from: float,
        on_progress: Callable[["Feed", int], None],
    ) -> None:
        now = trio.current_time()
        self.key: LeaseKey = subscriber.id, number
        self.subscriber = subscriber
        self.selector = selector
        self.backlog = Backlog()
        self.created = self.last_progress = now
        self.attached = False
        self.ended = False  # by the subscriber, for good
        self.permission: Permission | None = None  # None while unknown, or where it has no limit
        self.skipped = False  # it holds nobody back until it has caught up
        self.held_others = 0.0  # seconds, since it last caught up
        self.dropped = 0  # events given up, which no flush has reported yet
        self.delivered = 0
        self.last_queued = 0  # the seq
        self._log = log
        # Until the subscriber says when it began, any event since `owed_from` may be its due.
        earlier = list(log.newer(owed_from))
        self._may_be_owed = earlier[-1] if earlier else None
        self._never_attached = True
        self._on_progress = on_progress
        self._wake = Signal()
        self._scope = trio.CancelScope()

    @property
    def oldest_seq(self) -> float:
        return self._may_be_owed.seq if self._may_be_owed else self.backlog.oldest_seq

    @property
    def needs_offset(self) -> float:
        if self.skipped:
            return math.inf
        return self._may_be_owed.offset if self._may_be_owed else self.backlog.needs_offset

    def queue(self, record: Record) -> None:
        queued = self.backlog.queued
        if not queued:
            if self.backlog.oldest_seq == math.inf:
                self.last_progress = record.time  # it cannot have stalled while owed nothing
            self._wake.notify()
        queued.append(record)
        self.last_queued = record.seq

    def on_log_trimmed(self) -> None:
        self.dropped += self.backlog.drop_through(self._log.forgotten.seq)

    def close(self) -> None:
        self._scope.cancel()

    async def run(self, calls: Calls) -> None:
        with self._scope:
            while not self.ended:
                try:
                    with await calls.open_stream(self.subscriber, FEED, Offer(self.key[1])) as feed:
                        await self._carry(feed)
                except (Abandoned, Left, trio.EndOfChannel):
                    self.ended = True
                except Unavailable:
                    self.attached = False
                    await trio.sleep(_RETRY)
                except Error:  # one of the two lacks a right, or broke the protocol
                    self.ended = True
            self._on_progress(self, 0)

    async def say_farewell(self, calls: Calls) -> None:
        """Tell the subscriber what it will now never get."""
        backlog = self.backlog
        if self.attached and backlog.oldest_seq < math.inf:
            farewell = Farewell(self.key[1], backlog.acknowledged, backlog.owed())
            with contextlib.suppress(Error):
                await calls.call(self.subscriber, FAREWELL, farewell)

    async def _carry(self, stream: Stream) -> None:
        permission = Permission.of(stream.remote.chain, SUB)
        permission.require_pattern(self.selector.pattern)
        self.permission = None if permission.unlimited else permission
        opened = trio.current_time()
        accept = await stream.receive(Accept, limit=64)
        if self._never_attached:
            # The subscriber read its clock after we read ours, so this errs on the early side.
            since = opened - accept.age
            self.backlog.rebuild(self._log, since, accept.received, self._wants)
            self._never_attached, self._may_be_owed = False, None
        self.attached = True
        self._progress(self.backlog.resume(accept.received))
        async with open_background() as nursery:
            nursery.start_soon(self._send, stream)
            while True:
                self._progress(self.backlog.acknowledge(await stream.receive(int, limit=64)))

    async def _send(self, stream: Stream) -> None:
        while True:
            await stream.wait_for_room()
            if self.backlog.ready:
                stream.send_nowait(codec.join(self.backlog.take(_BATCH)))
            else:
                await self._wake.wait()

    def _wants(self, record: Record) -> bool:
        event = record.decode()
        return self.selector.matches(event.subject, event.attributes) and (
            not self.permission or self.permission.allows(event.subject, event.attributes)
        )

    def _progress(self, settled: int) -> None:
        self.last_progress = trio.current_time()
        if self.backlog.oldest_seq == math.inf:
            self.skipped, self.held_others = False, 0.0
        self._on_progress(self, settled)
