"""Publishing from the program's threads, by the batch.

The thread that publishes an event checks and encodes it. It queues the event only if the peer could
take it without waiting. Otherwise a job first waits until that is so, or raises what `publish`
would. The peer's thread can therefore empty the queue in one go, ahead of any later job: to the
program, an event that is queued is in the log.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from itertools import compress, count, repeat
from typing import Any

from msgspec.structs import replace

from ringway.bridge.lock_free import LockFreeQueue
from ringway.bridge.portal import CoalescedWakeup, Portal
from ringway.bridge.steps import Latch, Steps
from ringway.pubsub import Publisher, Wait
from ringway.pubsub.events import Attributes, Data, as_received, pack_event
from ringway.pubsub.hooks import StorageOptions
from ringway.pubsub.log import RECORD_OVERHEAD
from ringway.pubsub.protocol import Published
from ringway.pubsub.publish.batch import (
    MIN_COLUMN_EVENTS,
    Events,
    Options,
    batches,
    pack_leading,
    retain_all,
)
from ringway.pubsub.publish.flush import AwaitedEvents
from ringway.pubsub.publish.leases import AdvertisementLease
from ringway.pubsub.publish.publisher import EventCheck
from ringway.pubsub.publish.queue import EventColumns
from ringway_overlay.access import Trust
from ringway_overlay.errors import Error
from ringway_overlay.packing import pack, unpack

CAPACITY = 1 << 20  # bytes by which the log may run over, with one more event for each caller
YIELD_EVERY = 256  # events, after which an asyncio program's other tasks get to run
_RUN = 1024  # events of a list that are packed together, after which those tasks run too

_NO_WAIT = Latch()  # yielding it only lets those tasks run
_NO_WAIT.set()


class _StoredEvent(Latch):
    """The wait for one event to be stored. Thousands may be open, so none has a job."""

    __slots__ = ("_publisher", "is_stored", "item", "seq")
    is_live = False

    def __init__(self, publisher: Publisher) -> None:
        super().__init__()
        self._publisher = publisher

    def add(self, seq: int, item: bytes) -> None:
        self.seq, self.item = seq, item
        self._publisher.when_stored(seq, self._end)

    async def require_stored(self) -> None:
        (events := AwaitedEvents("stored", None)).add(self.seq, self.item)
        self._publisher.require_stored(events)

    def _end(self, is_stored: bool) -> None:
        self.is_stored = is_stored
        self.set()


_Awaited = AwaitedEvents | _StoredEvent | None

# The seq that the item was packed with, the event as `EventColumns` has it, its id and delay, and
# who waits for it.
_Queued = tuple[
    int, AdvertisementLease, bytes, str, dict[str, Any], StorageOptions | None, _Awaited
]


class _QueueEpoch:
    """The advertisements that take events at once, and the events that were queued under them.

    An epoch ends when rights or advertisements change. Its queue is then closed, so an event that
    was checked against the old ones is refused, and is checked again.
    """

    def __init__(self) -> None:
        self.ads: dict[EventCheck, tuple[AdvertisementLease, ...]] = {}
        self.queue = LockFreeQueue[_Queued]()


class OutgoingQueue:
    """The queue by which encoded events cross to the peer's thread. `room` is in bytes."""

    def __init__(self, portal: Portal, publisher: Publisher) -> None:
        self.room = 0
        self.epoch = _QueueEpoch()
        self._publisher = publisher
        self._first_seq = 1
        self._on_queued = CoalescedWakeup(portal, self.empty)

    def next_seq(self) -> int:
        """A guess at the next event's seq. An event that gets another is packed again."""
        return self._first_seq + len(self.epoch.queue.waiting)

    def put(
        self,
        epoch: _QueueEpoch,
        ad: AdvertisementLease,
        subject: str,
        attributes: dict[str, Any],
        data: Data,
        options: StorageOptions | None,
        awaited: _Awaited,
    ) -> bool:
        item = pack_event(seq := self.next_seq(), subject, attributes, data)
        queued = seq, ad, item, subject, attributes, options, awaited
        return self._add(epoch, (queued,), len(item) + RECORD_OVERHEAD)

    def put_all(
        self,
        epoch: _QueueEpoch,
        run: EventColumns,
        seq: int,
        room: int,
        awaited: AwaitedEvents | None,
    ) -> bool:
        """Queue a run that was packed from `seq` on, unless the `room` that it had has shrunk."""
        copies = unpack(pack(run.attributes), list[dict[str, Any]])
        queued = zip(
            count(seq), run.ads, run.items, run.subjects, copies, repeat(None), repeat(awaited)
        )
        events, weight = list(queued), sum(map(len, run.items)) + len(run.items) * RECORD_OVERHEAD
        return self.room >= room and self._add(epoch, events, weight)

    def _add(self, epoch: _QueueEpoch, events: Sequence[_Queued], weight: int) -> bool:
        try:
            self.room -= weight
            return epoch.queue.put(events)
        finally:
            self._on_queued.notify()

    # The rest runs on the peer's thread.

    def start_over(self) -> None:
        """Publish what is queued, and begin a new epoch."""
        ended, self.epoch = self.epoch, _QueueEpoch()
        self._publish(ended.queue.close())

    def empty(self) -> None:
        self._on_queued.arm()
        self._publish(self.epoch.queue.take())

    def _publish(self, queue: list[_Queued]) -> None:
        publisher = self._publisher
        first_seq = publisher.queue.last_seq + 1
        self._first_seq = first_seq + len(queue)
        if queue:
            guesses, ads, items, subjects, attributes, options, awaited = zip(*queue, strict=True)
            seqs = range(first_seq, self._first_seq)
            if guesses != tuple(seqs):
                items = tuple(map(_renumbered, items, guesses, seqs))
            for at in compress(count(), options):
                publisher.annotate(seqs[at], options[at])
            for at in compress(count(), awaited):
                awaited[at].add(seqs[at], items[at])
            publisher.queue.put_all(EventColumns(ads, items, subjects, attributes))
        self.room = CAPACITY if publisher.has_room else 0


def _renumbered(item: bytes, guess: int, seq: int) -> bytes:
    return item if guess == seq else pack(replace(unpack(item, Published), seq=seq))


class _NeedsPeerThread(Error):
    """Only the peer's thread can find or make the advertisement for this event."""


class ThreadPublisher:
    """A peer's `Publisher`, for threads other than the peer's own."""

    def __init__(self, portal: Portal, publisher: Publisher, trust: Trust) -> None:
        self._portal = portal
        self._publisher = publisher
        self._queue = OutgoingQueue(portal, publisher)
        self._pauses = 0
        trust.on_change.append(self._queue.start_over)

    def offer(
        self,
        cover: EventCheck,
        subject: str,
        attributes: Attributes | None,
        data: Data,
        options: StorageOptions | None = None,
        awaited: _Awaited = None,
    ) -> bool:
        """Publish an event if that takes no waiting."""
        queue = self._queue
        if queue.room <= 0 or self._portal.is_forked:
            return False
        try:
            ad, checked = self._cover(epoch := queue.epoch, cover, subject, attributes)
        except _NeedsPeerThread:
            return False
        return queue.put(epoch, ad, subject, checked, data, options, awaited)

    def publish(
        self,
        cover: EventCheck,
        event: tuple[str, Attributes | None, Data],
        wait: Wait,
        retain: bool,
        options: StorageOptions | None,
    ) -> Steps[None]:
        if wait != "stored" or retain:
            yield from self.publish_many(cover, [event], wait, retain, iter([options]))
            return
        self._portal.require_usable()
        stored = _StoredEvent(self._publisher)
        if not self.offer(cover, *event, options, stored):
            yield from self._wait_and_put(cover, *event, options, stored)
        yield stored
        if not stored.is_stored:
            yield from self._portal.run(stored.require_stored)

    def publish_many(
        self, cover: EventCheck, events: Events, wait: Wait, retain: bool, options: Options | None
    ) -> Steps[None]:
        """The program's iterables are read by the program's thread."""
        awaited = self._publisher.awaiting(wait)
        if retain:
            yield from self._retain_in_batches(cover, events, options, awaited)
        elif not options and isinstance(events, list | tuple) and len(events) >= MIN_COLUMN_EVENTS:
            yield from self._publish_in_runs(cover, events, awaited)
        else:
            yield from self._publish_each(cover, events, options, awaited)
        if awaited:
            yield from self._portal.run(lambda: self._publisher.wait_for(wait, awaited))

    def _retain_in_batches(
        self,
        cover: EventCheck,
        events: Events,
        options: Options | None,
        awaited: AwaitedEvents | None,
    ) -> Steps[None]:
        def check(
            subject: str, attributes: Attributes | None
        ) -> tuple[StorageOptions | None, dict[str, Any]]:
            return next(options) if options else None, self._publisher.check(subject, attributes)

        for batch in batches(check, events):
            copies, given = [each[1:] for each in batch], (each[0] for each in batch)
            yield from self._portal.run(
                functools.partial(self._retain, cover, copies, given, awaited)
            )

    def _publish_in_runs(
        self, cover: EventCheck, events: Sequence[Any], awaited: AwaitedEvents | None
    ) -> Steps[None]:
        """After a run is declined, an event goes alone, to wait for room or an advertisement."""
        at = 0
        while run := events[at : at + _RUN]:
            if done := self._offer_leading(cover, run, awaited):
                at += done
            else:
                yield from self._publish_each(cover, run[:1], None, awaited)
                if not (done := self._offer_leading(cover, run[1:], awaited)):
                    yield from self._publish_each(cover, run[1:], None, awaited)
                at += 1 + done if done else len(run)
            yield _NO_WAIT

    def _publish_each(
        self,
        cover: EventCheck,
        events: Events,
        options: Options | None,
        awaited: AwaitedEvents | None,
    ) -> Steps[None]:
        for number, (subject, attributes, data) in enumerate(events, 1):
            if not number % YIELD_EVERY:
                yield _NO_WAIT
            own = next(options) if options else None
            if not self.offer(cover, subject, attributes, data, own, awaited):
                yield from self._wait_and_put(cover, subject, attributes, data, own, awaited)

    def _offer_leading(
        self, cover: EventCheck, events: Sequence[Any], awaited: AwaitedEvents | None
    ) -> int:
        """Publish the first so many events, or none, without waiting."""
        queue = self._queue
        epoch, seq, room = queue.epoch, queue.next_seq(), queue.room
        if room <= 0 or self._portal.is_forked:
            return 0
        covering = functools.partial(self._cover, epoch, cover)
        run = pack_leading(self._publisher.permission, covering, events, seq, room)
        return len(run.items) if run and queue.put_all(epoch, run, seq, room, awaited) else 0

    def _cover(
        self, epoch: _QueueEpoch, cover: EventCheck, subject: str, attributes: Attributes | None
    ) -> tuple[AdvertisementLease, dict[str, Any]]:
        """Stands in for `cover`, which only the peer's thread may call."""
        publisher, ads = self._publisher, epoch.ads.get(cover, ())
        if type(subject) is str and publisher.permission.unlimited:
            for ad in ads:
                if subject in ad.subjects and ad.is_stored:
                    return ad, as_received(attributes)
        checked = publisher.check(subject, attributes)
        for ad in ads:
            if ad.is_stored and ad.selector.matches(subject, checked):
                ad.remember(subject)
                return ad, checked
        raise _NeedsPeerThread

    def _wait_and_put(
        self,
        cover: EventCheck,
        subject: str,
        attributes: Attributes | None,
        data: Data,
        options: StorageOptions | None,
        awaited: _Awaited,
    ) -> Steps[None]:
        checked = self._publisher.check(subject, attributes)
        admit = functools.partial(self._admit, cover, subject, checked, data, options, awaited)
        while grant := (yield from self._portal.run(admit)):
            if self._queue.put(*grant, subject, checked, data, options, awaited):
                return

    # The rest runs on the peer's thread.

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """The queue stays empty, and each event is published by a job of its own."""
        self._queue.start_over()
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1

    def close(self) -> None:
        self._queue.start_over()
        self._pauses += 1

    async def _admit(
        self,
        cover: EventCheck,
        subject: str,
        attributes: dict[str, Any],
        data: Data,
        options: StorageOptions | None,
        awaited: _Awaited,
    ) -> tuple[_QueueEpoch, AdvertisementLease] | None:
        """Return once the event may be put, or with None once it is published."""
        ad, epoch = cover(subject, attributes)[0], self._queue.epoch
        is_live = bool(awaited and awaited.is_live)
        if self._pauses:
            item = await self._publisher.publish(ad, subject, attributes, data, options, is_live)
            if awaited:
                awaited.add(self._publisher.queue.last_seq, item)
            return None
        await self._publisher.wait_until_ready(ad, subject, attributes, is_live)
        if ad not in (known := epoch.ads.get(cover, ())):
            epoch.ads[cover] = (ad, *(each for each in known if each.is_stored))
        self._queue.empty()
        return epoch, ad

    async def _retain(
        self, cover: EventCheck, events: Events, options: Options, awaited: AwaitedEvents | None
    ) -> None:
        with self.paused():  # they have their seqs while they are being stored
            await retain_all(self._publisher, cover, events, awaited, options)
