"""A peer's publishing: one log and one order for all of its advertisements."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import trio

from ringway.content import Selector, check_subject
from ringway.directory import Directory
from ringway.permissions import Permission
from ringway.pubsub.audience import Audience
from ringway.pubsub.completion import Awaited, Completion, Wait
from ringway.pubsub.discards import Discards
from ringway.pubsub.events import Attributes, Data, as_received, as_stored, pack_event
from ringway.pubsub.keeping import Mail, Retain
from ringway.pubsub.log import Log, Record
from ringway.pubsub.offering import Offering, Offerings
from ringway.pubsub.outlet import Sender
from ringway.pubsub.protocol import PUB
from ringway.pubsub.queue import Columns, Queue
from ringway_overlay.access import Trust
from ringway_overlay.errors import BadInput, Denied, Error, Unavailable, afresh
from ringway_overlay.link import Closed
from ringway_overlay.routing import Router
from ringway_overlay.world import Stint

BRIEF_FLUSH = 5.0  # seconds for which a program that has failed still waits for its events

_STINT = 0.005  # seconds: as long as Python lets a thread run
_LAP = Stint.LAP
_POLL = 0.25

# Checks an event, and gives the advertisement that covers it, and its attributes as they travel.
Covering = Callable[[str, Attributes | None], tuple[Offering, dict[str, Any]]]


class Draft(NamedTuple):
    """An event that has been checked, and the advertisement that covers it."""

    offering: Offering
    subject: str
    attributes: dict[str, Any]
    data: Data


class Publisher:
    def __init__(
        self,
        sender: Sender,
        router: Router,
        directory: Directory,
        trust: Trust,
        mail: Mail,
        retain: Retain,
    ) -> None:
        self.permission = Permission.of(trust.chain, PUB)
        self.log = Log()
        self.discards = Discards()
        self.audience = Audience(sender, self.log, self.discards)
        self.offerings = Offerings(sender.calls, directory, self.audience, self.log)
        self.queue = Queue(self.log, self.audience, mail)
        self.stint = Stint(_STINT)
        self._router = router
        self._trust = trust
        self._mail = mail
        self._retain = retain
        self._has_forfeited = False  # events, in a renewal, of which no flush has told
        self._flushed = 0  # the last seq that a flush has accounted for
        self._addressed = 0  # the last seq whose subscribers are known to have all been found
        self._brief_flush = 0, 0.0  # the last seq that the latest one was for, and its deadline
        self._turn = trio.Lock()  # to wait for room, or to retain: tasks keep their order
        self._is_retaining = False  # and so the next seqs are taken
        self._closed = False
        trust.on_change.append(self.audience.changed.notify)
        mail.on_change.append(self.audience.changed.notify)
        mail.on_discard.append(self.discards.add)
        trust.on_renewal.append(self._renew)

    @property
    def has_room(self) -> bool:
        return not (self.log.full or self._mail.is_backed_up)

    def advertise(self, selector: Selector, patience: float) -> Offering:
        self._trust.require()
        self.permission.require_pattern(selector.pattern)
        return self.offerings.add(selector, patience)

    def withdraw(self, offering: Offering) -> None:
        self.queue.empty()
        self.offerings.withdraw(offering)

    def check(self, subject: str, attributes: Attributes | None) -> dict[str, Any]:
        """Refuse an event that may not be published, or return its attributes as they travel."""
        check_subject(subject)
        received = as_received(attributes)
        if not self.permission.unlimited:
            self.permission.require_event(subject, received)
        return received

    async def publish(
        self, offering: Offering, subject: str, attributes: dict[str, Any], data: Data
    ) -> bytes:
        """Publish a checked event, and return its item. If cancelled, it was not published."""
        queue = self.queue
        if queue.last_seq % _LAP:
            await trio.lowlevel.checkpoint_if_cancelled()
        else:
            await self.stint.checkpoint()
        if not self.is_ready(offering):
            await self.wait_until_ready(offering, subject, attributes)
        item = pack_event(queue.last_seq + 1, subject, attributes, data)
        queue.put(offering, item, subject, attributes)
        return item

    def is_ready(self, offering: Offering) -> bool:
        """Whether an event of it can be queued now: `wait_until_ready` would do nothing."""
        return offering.is_stored and not (
            self.log.full
            or self._mail.is_backed_up
            or self._is_retaining
            or self._closed
            or self._trust.lapse
            or offering.refusal
            or offering.withdrawn
        )

    async def wait_until_ready(
        self, offering: Offering, subject: str, attributes: dict[str, Any]
    ) -> None:
        """Until a checked event can be sent. This yields to the scheduler only if it must wait."""
        if not offering.is_stored:
            await offering.wait_until_stored()
        if self._mail.is_backed_up:
            await self._wait_for_mailboxes(subject, attributes)
        if self.log.full or self._is_retaining:
            began = trio.current_time()
            async with self._turn:
                await self._wait_for_room(began)
        self._check_offering(offering)

    async def publish_retained(self, drafts: Sequence[Draft]) -> list[bytes]:
        """Store them, and then publish them. If it raises, they may be stored even so."""
        for draft in drafts:
            if not draft.offering.is_stored:
                await draft.offering.wait_until_stored()
            await self._wait_for_mailboxes(draft.subject, draft.attributes)
        queue, began = self.queue, trio.current_time()
        async with self._turn:
            await self._wait_for_room(began)
            for draft in drafts:
                self._check_offering(draft.offering)
            items = [pack_event(seq, *d[1:]) for seq, d in enumerate(drafts, queue.last_seq + 1)]
            offerings, subjects, attributes, _ = zip(*drafts, strict=True)
            self._is_retaining = True
            try:
                await self._retain(list(zip(subjects, map(as_stored, items), strict=True)))
                for draft in drafts:
                    self._check_offering(draft.offering)
            except BaseException:
                queue.skip(len(items))  # or a subscriber would take another event for a repeat
                raise
            finally:
                self._is_retaining = False
            queue.put_all(Columns(offerings, items, subjects, attributes))
            return items

    async def wait_for(self, wait: Wait, events: Awaited) -> None:
        self.queue.empty()
        if events.last_seq:
            await self._complete(wait, events.last_seq, events)

    async def flush(self, wait: Wait = "received") -> None:
        await trio.lowlevel.checkpoint()
        self.queue.empty()
        seq = self.log.last_seq
        if wait != "buffered" and seq > (0 if wait == "delivered" else self._flushed):
            await self._complete(wait, seq, None)
            if wait != "sent":
                self._flushed = max(self._flushed, seq)

    async def finish(self) -> None:
        """Flush for the last time, and tell any subscriber that is left behind."""
        try:
            await self.flush()
        except Error:
            await self.audience.say_farewell()
            raise

    async def flush_briefly(self) -> None:
        """For a block that an exception is leaving, which nothing here may replace.

        Losses are left for the next `flush` to report. Nested blocks share one deadline.
        """
        self.queue.empty()
        if (seq := self.log.last_seq) > self._brief_flush[0]:
            self._brief_flush = seq, trio.current_time() + BRIEF_FLUSH
        # A cancellation that is dropped here comes back at the next checkpoint.
        with contextlib.suppress(Error, trio.Cancelled), trio.move_on_at(self._brief_flush[1]):
            await self._wait_while_pending(Completion(self.audience, "received", seq, None), 0, seq)

    async def finish_briefly(self) -> None:
        await self.flush_briefly()
        if any(outlet.backlog for outlet in self.audience.table.outlets):
            with contextlib.suppress(trio.Cancelled):
                await self.audience.say_farewell()

    def close(self) -> None:
        self._closed = True
        self.audience.changed.notify()
        in_doubt = self.log.tail(after=self._addressed, since=self.offerings.doubtful_from())
        owed = self._owed().keys() | {record.seq for record in in_doubt}
        self.discards.add(
            len(owed) + self.queue.last_seq - self.log.last_seq,
            "the peer closed before every subscriber and mailbox had confirmed delivery",
        )
        self.discards.report()

    def _owed(self) -> dict[int, Record]:
        """By seq, the events that a subscriber or a mailbox has yet to acknowledge."""
        queues = *(outlet.backlog for outlet in self.audience.table.outlets), self._mail.unstored()
        return {record.seq: record for queue in queues for record in queue if not record.gap}

    def _check_offering(self, offering: Offering) -> None:
        self._check_open()
        if offering.refusal:
            raise afresh(offering.refusal)
        if offering.withdrawn:
            raise BadInput("the advertisement's `async with` block has ended")

    async def _complete(self, wait: Wait, seq: int, only: Awaited | None) -> None:
        self._check_open()
        if self._has_forfeited and not only:
            self._has_forfeited = False
            raise Denied("not every event was delivered: the renewed capability allows too little")
        completion = Completion(self.audience, wait, seq, only)
        span = only.first_seq if only else 0, seq
        await self._wait_while_pending(completion, *span)
        try:
            self._mail.raise_for_unstored(*span)
            completion.raise_for_losses()
            if wait == "delivered":
                await completion.wait_until_taken()
        except Unavailable:
            self._trust.require()  # which is the cause, if it has lapsed
            raise

    async def _wait_while_pending(self, completion: Completion, first: int, last: int) -> None:
        while (
            self.offerings.in_doubt()
            or completion.is_pending()
            or self._mail.is_pending(first, last, completion.began)
        ):
            await self._wait_for_change(completion.began)
        self._addressed = max(self._addressed, last)

    async def _wait_for_room(self, began: float) -> None:
        while True:
            self.queue.empty()
            self.audience.trim(
                below_offset=self.log.low_water, before=self.offerings.doubtful_from()
            )
            if not self.log.full:
                return
            paused = trio.current_time()
            await self._wait_for_change(began)
            self.audience.skip_laggards(trio.current_time() - paused)

    async def _wait_for_mailboxes(self, subject: str, attributes: dict[str, Any]) -> None:
        began = trio.current_time()
        while self._mail.is_backed_up and self._mail.must_wait(subject, attributes, began):
            await self._wait_for_change(began)

    async def _wait_for_change(self, waiting_since: float) -> None:
        """Raise where waiting is no use."""
        self._check_open()
        if self._router.cut_off:
            raise Unavailable("this host has lost contact with all the others")
        for offering in self.offerings.in_doubt():
            offering.lease.check(waiting_since)
        await self.audience.changed.wait_at_most(_POLL)

    def _check_open(self) -> None:
        if self._closed:
            raise Closed()
        if self._trust.lapse:
            raise Denied(self._trust.lapse)

    def _renew(self) -> None:
        if self._closed:
            return
        self.queue.empty()
        last_seq = self.log.last_seq
        self.permission = permission = Permission.of(self._trust.chain, PUB)

        def is_forfeit(record: Record) -> bool:
            if record.seq > last_seq:
                return False
            return not permission.allows((event := record.decode()).subject, event.attributes)

        if not permission.unlimited:
            forfeited = sum(map(is_forfeit, self._owed().values()))
            self.discards.add(forfeited, "the renewed capability allows too little")
        self.audience.node.is_forfeit = None if permission.unlimited else is_forfeit
        self._has_forfeited |= self.offerings.renew(permission)
        self._has_forfeited |= not permission.unlimited and self._mail.forfeit(is_forfeit)
        for feed in self.audience.table.feeds.values():
            feed.refusal = None
