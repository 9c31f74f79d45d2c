"""A peer's publisher: one log, and so one order, for the events of all its advertisements.

Publishing returns as soon as the event is queued, and waits only while the log or a mailbox's queue
is full. A flush waits for acknowledgements, and raises if an event may not have arrived.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import trio
from msgspec.structs import replace

from ringway.content import Selector, check_subject
from ringway.directory import DIRECTORY_SERVICE
from ringway.permissions import Permission
from ringway.pubsub.events import Attributes, Data, as_received, pack_event
from ringway.pubsub.fanout.downstream import Sender
from ringway.pubsub.hooks import DurableSink, OnSettled, StorageOptions, StoreRetained, WaivedLoss
from ringway.pubsub.log import EventLog, EventRecord
from ringway.pubsub.protocol import PUB, Published
from ringway.pubsub.publish.discards import Discards
from ringway.pubsub.publish.flush import AwaitedEvents, Completion, Wait, check_wait
from ringway.pubsub.publish.leases import AdvertisementLease, AdvertisementLeases
from ringway.pubsub.publish.queue import EventColumns, PublishQueue
from ringway.pubsub.publish.subscribers import SubscriberSet
from ringway.pubsub.publish.unstored import StorageFailures
from ringway.pubsub.seqs import SeqSet
from ringway.service import PeerContext
from ringway_overlay.errors import BadInput, Denied, Error, Unavailable, afresh
from ringway_overlay.packing import pack, unpack
from ringway_overlay.tasks import EndpointClosed, YieldBudget

BRIEF_FLUSH_TIMEOUT = 5.0  # seconds for which a program that has failed still waits for its events

_STUCK_TIMEOUT = 1.0  # with no event received, after which nobody is kept waiting for stored ones
_TIME_SLICE = 0.01  # seconds of publishing between yields, each of which costs a datagram a stream
_YIELD_CHECK_EVERY = YieldBudget.LAP
_POLL_INTERVAL = 0.25  # seconds between checks of the timeouts, during a wait

EventCheck = Callable[[str, Attributes | None], tuple[AdvertisementLease, dict[str, Any]]]
"""Checks an event. Returns the advertisement that covers it, and its attributes as they travel."""


class CheckedEvent(NamedTuple):
    """An event that has been checked, and the advertisement that covers it."""

    ad: AdvertisementLease
    subject: str
    attributes: dict[str, Any]
    data: Data
    options: StorageOptions | None = None


class Publisher:
    """Numbers events, applies backpressure, and waits for delivery to subscribers and mailboxes."""

    def __init__(
        self, context: PeerContext, sender: Sender, sink: DurableSink, retain: StoreRetained
    ) -> None:
        trust, directory = context.trust, context.service(DIRECTORY_SERVICE)
        self.permission = Permission.of(trust.chain, PUB)
        self.log = EventLog()
        self.discards = Discards()
        self.subscribers = SubscriberSet(sender, self.log, self.discards)
        self.ads = AdvertisementLeases(sender.rpc, directory, self.subscribers, self.log)
        self.queue = PublishQueue(self.log, self.subscribers, sink)
        self.yield_budget = YieldBudget(_TIME_SLICE)
        self._router = context.router
        self._trust = trust
        self.annotate = sink.annotate
        self._sink = sink
        self._failures = StorageFailures(self.log, is_live_only=trust.credentials.network.live_only)
        self._retain = retain
        self._has_forfeited = False  # a renewal dropped events, and no flush has reported that
        self._flushed = 0  # the last seq that a flush has accounted for
        self._addressed = 0  # the last seq whose subscribers are known to have all been found
        self._brief_flush = 0, 0.0  # the last seq of the latest brief flush, and its deadline
        self._turn = trio.Lock()  # to wait for room, or to retain: tasks keep their order
        self._is_retaining = False  # events are being stored, and have reserved the next seqs
        self._closed = False
        trust.on_change.append(self.subscribers.changed.notify)
        sink.on_change, sink.on_discard = self.subscribers.changed.notify, self.discards.add
        sink.on_untaken, sink.on_loss = self._failures.note_untaken, self._failures.note_loss
        trust.on_renewal.append(self._renew)

    @property
    def has_room(self) -> bool:
        return not (self.log.full or self._sink.is_backed_up)

    def advertise(self, selector: Selector, slow_timeout: float) -> AdvertisementLease:
        self._trust.require()
        self.permission.require_pattern(selector.pattern)
        self._sink.on_advertised(selector)
        return self.ads.add(selector, slow_timeout)

    def withdraw(self, ad: AdvertisementLease) -> None:
        self.queue.empty()
        self.ads.withdraw(ad)
        self._sink.on_withdrawn()

    def check(self, subject: str, attributes: Attributes | None) -> dict[str, Any]:
        """Refuse an event that may not be published, or return its attributes as they travel."""
        check_subject(subject)
        received = as_received(attributes)
        if not self.permission.unlimited:
            self.permission.require_event(subject, received)
        return received

    async def publish(
        self,
        ad: AdvertisementLease,
        subject: str,
        attributes: dict[str, Any],
        data: Data,
        options: StorageOptions | None = None,
        is_live: bool = False,
    ) -> bytes:
        """Publish a checked event, and return it packed. If cancelled, it was not published."""
        queue = self.queue
        if queue.last_seq % _YIELD_CHECK_EVERY:
            await trio.lowlevel.checkpoint_if_cancelled()
        else:
            await self.yield_budget.checkpoint()
        if not self.is_ready(ad):
            await self.wait_until_ready(ad, subject, attributes, is_live)
        item = pack_event(queue.last_seq + 1, subject, attributes, data)
        if options:
            self.annotate(queue.last_seq + 1, options)
        queue.put(ad, item, subject, attributes)
        ad.remember(subject)
        return item

    def publish_nowait(
        self, ad: AdvertisementLease | None, subject: str, attributes: Attributes | None, data: Data
    ) -> bool:
        """Check and publish an event, if its subject is known and it need not wait or yield."""
        if not (ad and type(subject) is str and subject in ad.subjects):
            return False
        queue = self.queue
        seq = queue.last_seq
        if not (seq % _YIELD_CHECK_EVERY and self.is_ready(ad)):
            return False
        checked = as_received(attributes)
        if not self.permission.unlimited:
            self.permission.require_event(subject, checked)
        queue.put(ad, pack_event(seq + 1, subject, checked, data), subject, checked)
        return True

    def is_ready(self, ad: AdvertisementLease) -> bool:
        """Whether an event can be queued now, so that `wait_until_ready` would do nothing."""
        return ad.is_stored and not (
            self.log.full
            or self._sink.is_backed_up
            or self._is_retaining
            or self._closed
            or self._trust.lapse
            or ad.refusal
            or ad.withdrawn
        )

    async def wait_until_ready(
        self, ad: AdvertisementLease, subject: str, attributes: dict[str, Any], is_live: bool
    ) -> None:
        """Wait until a checked event can be queued. There is no checkpoint if it can be now."""
        if not ad.is_stored:
            await ad.wait_until_stored()
        if self._sink.is_backed_up:
            await self._wait_for_mailboxes(subject, attributes, is_live)
        if self.log.full or self._is_retaining:
            began = trio.current_time()
            async with self._turn:
                await self._wait_for_room(began)
        self._check_ad(ad)

    async def publish_retained(self, events: Sequence[CheckedEvent]) -> list[bytes]:
        """Store the events, then publish them. After an error they may still have been stored."""
        for event in events:
            if not event.ad.is_stored:
                await event.ad.wait_until_stored()
            await self._wait_for_mailboxes(event.subject, event.attributes)
        queue, began = self.queue, trio.current_time()
        async with self._turn:
            await self._wait_for_room(began)
            for event in events:
                self._check_ad(event.ad)
            first = queue.last_seq + 1
            items = [pack_event(seq, *event[1:4]) for seq, event in enumerate(events, first)]
            ads, subjects, attributes, *_ = zip(*events, strict=True)
            self._is_retaining = True
            try:
                places = await self._retain(items)
                for event in events:
                    self._check_ad(event.ad)
            except BaseException:
                queue.skip(len(items))  # or a subscriber would take another event for a repeat
                raise
            finally:
                self._is_retaining = False
            for at, (event, place) in enumerate(zip(events, places, strict=True)):
                items[at] = pack(replace(unpack(items[at], Published), retained=place))
                if event.options:
                    self._sink.annotate(first + at, event.options)
            queue.put_all(EventColumns(ads, items, subjects, attributes))
            return items

    def awaiting(self, wait: Wait) -> AwaitedEvents | None:
        """For a call that is about to publish, to give each event and then pass to `wait_for`."""
        check_wait(wait)
        return None if wait == "buffered" else AwaitedEvents(wait, self._noted_for(wait))

    def when_stored(self, seq: int, on_settled: OnSettled) -> None:
        """`wait_for` with no task, for one event. After False, call `require_stored`."""
        self.log.stored_only.add(seq, seq)
        self._sink.when_settled(seq, seq, on_settled)

    def require_stored(self, events: AwaitedEvents) -> None:
        self._check_open()
        self._sink.raise_for_unstored(events.first_seq, events.last_seq)
        self._failures.raise_for_own(events, must_be_taken=True)

    async def wait_for(self, wait: Wait, events: AwaitedEvents) -> None:
        if wait != "stored":  # which leaves a burst to be batched
            self.queue.empty()
        if events.last_seq:
            await self._complete(wait, events.last_seq, events)

    async def flush(self, wait: Wait = "received") -> None:
        await trio.lowlevel.checkpoint()
        self.queue.empty()
        seq = self.log.last_seq
        if wait != "buffered" and seq > (0 if wait in ("delivered", "stored") else self._flushed):
            await self._complete(wait, seq, None)
            if wait in ("received", "delivered"):
                self._flushed = max(self._flushed, seq)

    async def flush_on_leaving(self) -> None:
        """Flush what the program has not waited for as only "live", or as only "stored".

        Those events too go on to their other side, unless that is stuck.
        """
        self.queue.empty()
        while self._sink.is_progressing and self._sink.is_waived:
            await self.subscribers.changed.wait_at_most(_POLL_INTERVAL)
        last = self.log.last_seq
        if (seq := self.log.stored_only.last_outside(last)) > self._flushed:
            await self._complete("live" if self._sink.is_waived else "received", seq, None)
        if not self._sink.is_waived:
            await self._complete_storing(0, last)
        with contextlib.suppress(WaivedLoss):
            self._failures.raise_for_all(self._failures.accounted, last, must_be_taken=False)
        if last > max(seq, self._flushed):
            await self._send_while_taken(last)

    async def finish(self) -> None:
        """Flush for the last time, and tell any subscriber that still lacks events."""
        try:
            await self.flush_on_leaving()
        except Error:
            await self.subscribers.say_farewell()
            raise
        await self._say_farewell_if_behind()

    async def flush_briefly(self) -> None:
        """Flush while an exception leaves a block. This never raises, so that exception survives.

        Losses are left for the next `flush` to report. Nested blocks share one deadline.
        """
        self.queue.empty()
        if (seq := self.log.last_seq) > self._brief_flush[0]:
            self._brief_flush = seq, trio.current_time() + BRIEF_FLUSH_TIMEOUT
        completion = Completion(self.subscribers, "received", seq, None)
        # A cancellation that is dropped here comes back at the next checkpoint.
        with contextlib.suppress(Error, trio.Cancelled), trio.move_on_at(self._brief_flush[1]):
            await self._wait_while_pending(completion, 0, seq, for_sink=True)

    async def finish_briefly(self) -> None:
        await self.flush_briefly()
        await self._say_farewell_if_behind()

    async def _say_farewell_if_behind(self) -> None:
        if any(downstream.backlog for downstream in self.subscribers.table.downstreams):
            with contextlib.suppress(trio.Cancelled):
                await self.subscribers.say_farewell()

    def close(self) -> None:
        self._closed = True
        self.subscribers.changed.notify()
        in_doubt = self.log.tail(after=self._addressed, since=self.ads.doubtful_from())
        live = {record.seq for record in (*self._owed_to_subscribers(), *in_doubt)}
        unstored = {record.seq for record in self._sink.unstored()}
        waived = {seq for seq in unstored if seq in self._sink.waived}
        owed = {seq for seq in live if seq not in self.log.stored_only} | (unstored - waived)
        self.discards.add(
            len(waived - owed), "live delivery is done, but a stream or a mailbox may go without"
        )
        self.discards.add(
            len(owed) + self.queue.last_seq - self.log.last_seq,
            "the peer closed before every subscriber and mailbox had confirmed delivery",
        )
        self.discards.report()

    def _owed_to_subscribers(self) -> Iterator[EventRecord]:
        backlogs = (downstream.backlog for downstream in self.subscribers.table.downstreams)
        return (record for backlog in backlogs for record in backlog if not record.gap)

    def _check_ad(self, ad: AdvertisementLease) -> None:
        self._check_open()
        if ad.refusal:
            raise afresh(ad.refusal)
        if ad.withdrawn:
            raise BadInput("the advertisement's `async with` block has ended")

    async def _complete(self, wait: Wait, seq: int, only: AwaitedEvents | None) -> None:
        self._check_open()
        if self._has_forfeited and not only:
            self._has_forfeited = False
            self._failures.forgive_losses()
            raise Denied("not every event was delivered: the renewed capability allows too little")
        first, failures = only.first_seq if only else 0, self._failures
        report = functools.partial(failures.raise_for_all, failures.since(), seq)
        if only:
            report = functools.partial(failures.raise_for_own, only)
        if not only and (noted := self._noted_for(wait)):
            noted.add(0, seq)
        if wait == "stored":
            await self._complete_storing(first, seq)
            report(must_be_taken=True)
            return
        completion = Completion(self.subscribers, wait, seq, only)
        await self._wait_while_pending(completion, first, seq, for_sink=wait != "live")
        try:
            if wait != "live":
                self._sink.raise_for_unstored(first, seq)
                report(must_be_taken=False)
            completion.raise_for_losses()
            if wait == "delivered":
                await completion.wait_until_taken()
        except Unavailable:
            self._trust.require()  # which is the cause, if it has lapsed
            raise

    async def _complete_storing(self, first: int, last: int) -> None:
        settled = trio.Event()
        self._sink.when_settled(first, last, lambda _: settled.set())
        await settled.wait()
        self._check_open()
        self._sink.raise_for_unstored(first, last)

    async def _send_while_taken(self, seq: int) -> None:
        completion, node = (
            Completion(self.subscribers, "received", seq, None),
            self.subscribers.node,
        )
        delivered = None
        with contextlib.suppress(Error), trio.move_on_after(BRIEF_FLUSH_TIMEOUT):
            while delivered != node.delivered:
                delivered = node.delivered
                with trio.move_on_after(_STUCK_TIMEOUT):
                    await self._wait_while_pending(completion, 0, seq, for_sink=False)
                    return

    def _noted_for(self, wait: Wait) -> SeqSet | None:
        return {"live": self._sink.waived, "stored": self.log.stored_only}.get(wait)

    async def _wait_while_pending(
        self, completion: Completion, first: int, last: int, *, for_sink: bool
    ) -> None:
        while (
            self.ads.in_doubt()
            or completion.is_pending()
            or (for_sink and self._sink.is_pending(first, last, completion.began))
        ):
            await self._wait_for_change(completion.began)
        self._addressed = max(self._addressed, last)

    async def _wait_for_room(self, began: float) -> None:
        while True:
            self.queue.empty()
            self.subscribers.trim(below_offset=self.log.low_water, before=self.ads.doubtful_from())
            if not self.log.full:
                return
            paused = trio.current_time()
            await self._wait_for_change(began)
            self.subscribers.skip_laggards(trio.current_time() - paused)

    async def _wait_for_mailboxes(
        self, subject: str, attributes: dict[str, Any], is_live: bool = False
    ) -> None:
        began, sink = trio.current_time(), self._sink
        while sink.is_backed_up and (
            not sink.make_way(subject, attributes)
            if is_live
            else sink.must_wait(subject, attributes, began)
        ):
            await self._wait_for_change(began)

    async def _wait_for_change(self, waiting_since: float) -> None:
        """Wait for any progress, or raise if none can be expected."""
        self._check_open()
        if self._router.cut_off:
            raise Unavailable("this host has lost contact with all the others")
        for ad in self.ads.in_doubt():
            ad.lease.check(waiting_since)
        await self.subscribers.changed.wait_at_most(_POLL_INTERVAL)

    def _check_open(self) -> None:
        if self._closed:
            raise EndpointClosed()
        if self._trust.lapse:
            raise Denied(self._trust.lapse)

    def _renew(self) -> None:
        if self._closed:
            return
        self.queue.empty()
        last_seq = self.log.last_seq
        self.permission = permission = Permission.of(self._trust.chain, PUB)

        def is_forfeit(record: EventRecord) -> bool:
            return record.seq <= last_seq and not record.passes(permission.allows)

        if not permission.unlimited:
            owed = {
                each.seq: each for each in (*self._owed_to_subscribers(), *self._sink.unstored())
            }
            forfeited = sum(map(is_forfeit, owed.values()))
            self.discards.add(forfeited, "the renewed capability allows too little")
        self.subscribers.node.is_forfeit = None if permission.unlimited else is_forfeit
        self._has_forfeited |= self.ads.renew(permission)
        if not permission.unlimited:
            self._sink.forfeit(is_forfeit)
        for stream in self.subscribers.table.direct.values():
            stream.refusal = None
