"""Pub/sub's durable sink: it gives each event to the streams and mailboxes that want it.

An event that no leased list covers is held, in order, until a host has given one. Each is then in
the buffer of every depositor that wants it, until that one's group has it. So a flush has only to
look at the buffers.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import trio

from ringway.content import Index, Selector
from ringway.content.language.evaluation import Attributes
from ringway.placement import REQUEST_TIMEOUT
from ringway.pubsub.hooks import OnSettled, StorageOptions, StoredCounts, WaivedLoss
from ringway.pubsub.log import CAPACITY, ITEM, EventRecord, RecordBatch, weight_of
from ringway.pubsub.seqs import SeqSet
from ringway.service import PeerContext
from ringway.streams.declaration import STREAMS_SERVICE
from ringway.streams.definition import Address, Ref
from ringway.streams.events import heads_of
from ringway.streams.publishing.buffer import DepositBuffer, NoRoom
from ringway.streams.publishing.depositor import Depositor, wait_for_room
from ringway.streams.publishing.listing import ListingLease
from ringway_overlay.errors import Denied, Error, Unavailable

_ALL_BUFFERS = 8 * CAPACITY
_MOST_CONNECTED_AHEAD = 4
_LIVE_PATIENCE = 1.0  # seconds with no progress, after which a full buffer holds up no "live" event
_POLL_INTERVAL = 0.25  # seconds between looks for waits that have run out of time
_USE_LIVE = '. Waiting with "live" needs only the subscribers'
_SPARE_OPTIONS = 1024  # of events that are stored, before they are worth looking for


_AwaitedSpan = tuple[int, int, float, OnSettled]  # the first and last seq, and since when
_Obstacle = tuple[Ref | None, DepositBuffer]  # with no ref, the events that wait for a list


def _ignore(*_: object) -> None:
    pass


class Dispatcher:
    def __init__(self, context: PeerContext) -> None:
        self.on_change: Callable[[], None] = _ignore
        self.on_untaken: Callable[[Sequence[EventRecord]], None] = _ignore
        self.on_loss: Callable[[Sequence[EventRecord], Error], None] = _ignore
        self.on_discard: Callable[[int, str], None] = _ignore
        self.is_backed_up = False  # some event might have to wait
        self.waived = SeqSet()
        self.advertisements = 0
        self.options: dict[int, StorageOptions] = {}
        self._client = context.service(STREAMS_SERVICE).client
        self._lease = None if self._client.is_live_only else ListingLease(context, self)
        self._depositors: dict[Ref, Depositor] = {}
        self._busy: dict[Depositor, None] = {}  # those with events
        self._index: Index[Depositor] = Index()
        self._held = DepositBuffer()
        self._last_offered = self._last_failed = 0  # the latter was lost, or taken by none
        self._awaited: list[_AwaitedSpan] = []
        self._is_polling = False
        self._options_limit = _SPARE_OPTIONS
        self._counts_of_former: list[StoredCounts] = []
        self._weight = 0  # of all depositors' buffers

    @property
    def counts(self) -> list[StoredCounts]:
        current = (each.counts for each in self._depositors.values())
        return [*self._counts_of_former, *(c for c in current if c.stored or c.repeated)]

    @property
    def is_waived(self) -> bool:
        return all(map(self._is_waived, self.unstored()))

    @property
    def is_progressing(self) -> bool:
        unstored = self._unstored(0, self._last_offered)
        return any(not each.trouble and _is_hopeful(each, -math.inf) for _, each in unstored)

    def on_advertised(self, selector: Selector) -> None:
        """The list is fetched, and its groups are found, while the advertisement is stored."""

        def on_guess(addresses: list[Address]) -> None:
            self._connect_ahead(selector, ((a.ref, a.interest.selector()) for a in addresses))

        self.advertisements += 1
        if self._lease and self._lease.use():
            known = self._depositors.items()
            self._connect_ahead(selector, ((ref, each.intent.selector) for ref, each in known))
        elif self._lease:
            self._lease.guess(on_guess)

    def on_withdrawn(self) -> None:
        self.advertisements -= 1

    def annotate(self, seq: int, options: StorageOptions) -> None:
        if len(self.options) >= self._options_limit:
            unstored, known = {record.seq for record in self.unstored()}, self.options.items()
            self.options = {n: each for n, each in known if n in unstored or n > self._last_offered}
            self._options_limit = 2 * len(self.options) + len(unstored) + _SPARE_OPTIONS
        self.options[seq] = options

    def offer(self, batch: RecordBatch) -> None:
        self._last_offered = batch.records[-1].seq
        if self._lease and (not self._lease.use() or self._held.records):
            self._held.add(batch.records)
            self.is_backed_up |= self._held.is_full
        elif self._depositors:
            self._route(*batch)
        else:
            self._note_untaken(batch.records)
        if self._awaited and self._last_failed >= batch.records[0].seq:
            self._end_waits()

    def skip(self, through: int) -> None:
        self._last_offered = through

    def must_wait(self, subject: str, attributes: Attributes, since: float) -> bool:
        """Whether there is no room for an event yet. Raises once waiting is no use."""
        for ref, buffer in self._obstacles(subject, attributes):
            if not _is_hopeful(buffer, -math.inf) and (dropped := buffer.drop(self._is_waived)):
                self.on_turned_away(dropped, _cause(ref, buffer), WaivedLoss)
                self._changed()
        for ref, buffer in (obstacles := self._obstacles(subject, attributes)):
            if not _is_hopeful(buffer, since):
                raise _failure("the event was not published", ref, buffer)
        return bool(obstacles)

    def make_way(self, subject: str, attributes: Attributes) -> bool:
        """Whether a "live" event may go on. Where it overfills a buffer, the next one drops it."""
        now, obstacles = trio.current_time(), self._obstacles(subject, attributes)
        if any(now < buffer.last_progress + _LIVE_PATIENCE for _, buffer in obstacles):
            return False
        for ref, buffer in obstacles:
            excess = max(buffer.weight - CAPACITY, self._weight - _ALL_BUFFERS)
            dropped = buffer.drop_newest(self._is_waived, excess)
            self.on_turned_away(dropped, _cause(ref, buffer), WaivedLoss)
            self._changed()
        return True

    def is_pending(self, first: int, last: int, since: float) -> bool:
        return last > self._last_offered or any(
            _is_hopeful(buffer, since) for _, buffer in self._unstored(first, last)
        )

    def when_settled(self, first: int, last: int, on_settled: OnSettled) -> None:
        """Many calls may wait at once, so none has a task or a timer."""
        context, now = self._client.context, trio.current_time()
        if not self.is_pending(first, last, now) or (not self._is_polling and context.is_closed):
            on_settled(False)
            return
        if not self._is_polling:
            context.start(self._poll)
            self._is_polling = True
        self._awaited.append((first, last, now, on_settled))

    def unstored(self) -> Iterator[EventRecord]:
        """An event comes once for each stream or mailbox that waits for it."""
        for _, buffer in self._buffers():
            yield from buffer.records

    def raise_for_unstored(self, first: int, last: int) -> None:
        for ref, buffer in self._unstored(first, last):
            raise _failure("not every event is stored yet", ref, buffer)

    def forfeit(self, is_forfeit: Callable[[EventRecord], bool]) -> None:
        error = Denied("not every event was stored: the renewed capability allows too little")
        for _, buffer in self._buffers():
            if dropped := buffer.drop(is_forfeit):
                self._note_loss(dropped, error)
        self._changed()

    # For the lease.

    @property
    def last_held(self) -> int:
        return self._held.records[-1].seq if self._held.records else 0

    def on_listing(self, addresses: list[Address] | None, through: int) -> None:
        if addresses is not None:
            for address in addresses:
                if address.ref not in self._depositors:
                    self._depositors[address.ref] = new = Depositor(self._client, address, self)
                    self._index.add(new.intent.selector, new)
            for ref in sorted(self._depositors.keys() - {each.ref for each in addresses}, key=str):
                self.on_removed(self._depositors[ref])
        is_leased = self._lease and self._lease.is_valid
        if records := self._held.advance(self.last_held if is_leased else through):
            if self._depositors:
                heads = heads_of(map(ITEM, records))
                self._route(records, [h.subject for h in heads], [h.attributes for h in heads])
            else:
                self._note_untaken(records)
        self._changed()

    def on_listing_failure(self, error: Error) -> None:
        self._held.trouble = error
        self._changed()

    # For the depositors.

    def on_progress(self, depositor: Depositor) -> None:
        if not depositor.buffer.records:
            self._busy.pop(depositor, None)
        self._changed()

    def on_removed(self, depositor: Depositor) -> None:
        depositor.stop()
        del self._depositors[depositor.ref]
        self._index.remove(depositor.intent.selector, depositor)
        if depositor.counts.stored or depositor.counts.repeated:
            self._counts_of_former.append(depositor.counts)
        records = depositor.buffer.drop(lambda _: True)
        self.on_discard(len(records), f"{depositor.ref} was removed")
        for record, head in zip(records, heads_of(map(ITEM, records)), strict=True):
            others = (each for each in self._depositors.values() if each.first_seq <= record.seq)
            if not any(each.intent.takes(head.subject, head.attributes) for each in others):
                self._note_untaken([record])
        self.on_progress(depositor)

    def on_turned_away(
        self, records: list[EventRecord], cause: str, kind: type[Error] = Unavailable
    ) -> None:
        if records:
            self._note_loss(records, kind(f"not every event was stored: {cause}"))
            self.on_discard(len(records), cause)

    def _note_loss(self, records: list[EventRecord], error: Error) -> None:
        self._last_failed = max(self._last_failed, records[-1].seq)
        self.on_loss(records, error)

    def _note_untaken(self, records: Sequence[EventRecord]) -> None:
        self._last_failed = max(self._last_failed, records[-1].seq)
        self.on_untaken(records)

    def _connect_ahead(self, selector: Selector, takers: Iterable[tuple[Ref, Selector]]) -> None:
        likely = [ref for ref, taken in takers if taken.quickly_may_overlap(selector)]
        for ref in likely if len(likely) <= _MOST_CONNECTED_AHEAD else ():
            # Any question finds the leader, for which the first event then need not wait.
            self._client.context.start(functools.partial(wait_for_room, self._client.group(ref)))

    def _route(
        self, records: list[EventRecord], subjects: Sequence[str], attributes: Sequence[Any]
    ) -> None:
        taken = set[int]()
        for depositor, places in self._index.match_all(subjects, attributes).items():
            if not (permission := depositor.intent.permission).unlimited:
                places = [at for at in places if permission.allows(subjects[at], attributes[at])]
            if wanted := [records[at] for at in places]:
                depositor.add(wanted)
                taken.update(places)
                self._busy[depositor] = None
                self._weight += weight_of(wanted)
        self.is_backed_up |= self._weight >= CAPACITY
        if len(taken) < len(records):
            self._note_untaken([record for at, record in enumerate(records) if at not in taken])

    def _end_waits(self) -> None:
        awaited, self._awaited = self._awaited, []
        firsts = (buffer.records[0].seq for _, buffer in self._buffers() if buffer.records)
        unsettled = min(firsts, default=self._last_offered + 1)
        for span in awaited:
            first, last, since, on_settled = span
            if last >= unsettled and self.is_pending(first, last, since):
                self._awaited.append(span)
            else:
                on_settled(self._last_failed < first and last < unsettled)

    async def _poll(self) -> None:
        try:
            while True:
                await trio.sleep(_POLL_INTERVAL)
                self._end_waits()
                if not self._awaited:
                    return
        finally:
            self._is_polling = False
            while self._awaited:  # as the peer closes
                self._awaited.pop()[-1](False)

    def _buffers(self) -> list[_Obstacle]:
        return [*((each.ref, each.buffer) for each in self._busy), (None, self._held)]

    def _unstored(self, first: int, last: int) -> list[_Obstacle]:
        return [(ref, buffer) for ref, buffer in self._buffers() if buffer.has_any(first, last)]

    def _obstacles(self, subject: str, attributes: Attributes) -> list[_Obstacle]:
        takers = (each for each in self._busy if each.intent.takes(subject, attributes))
        is_all_full = self._weight >= _ALL_BUFFERS
        found: list[_Obstacle] = [
            (d.ref, d.buffer) for d in takers if is_all_full or d.buffer.is_full
        ]
        return [*found, (None, self._held)] if self._held.is_full else found

    def _is_waived(self, record: EventRecord) -> bool:
        return record.seq in self.waived

    def _changed(self) -> None:
        self._weight = sum(each.buffer.weight for each in self._busy)
        self.is_backed_up = self._held.is_full or self._weight >= CAPACITY
        self._end_waits()
        self.on_change()


def _is_hopeful(buffer: DepositBuffer, since: float) -> bool:
    is_due = trio.current_time() > max(since, buffer.last_progress) + REQUEST_TIMEOUT
    return not (is_due or isinstance(buffer.trouble, Denied))


def _cause(ref: Ref | None, buffer: DepositBuffer) -> str:
    trouble = buffer.trouble or "it does not answer"
    if ref is None:
        return f"no host can say which streams and mailboxes there are ({trouble})"
    return f"{ref} {'is full' if isinstance(trouble, NoRoom) else 'is out of reach'} ({trouble})"


def _failure(outcome: str, ref: Ref | None, buffer: DepositBuffer) -> Error:
    if isinstance(buffer.trouble, Denied):
        return buffer.trouble
    return Unavailable(f"{outcome}: {_cause(ref, buffer)}{'' if ref else _USE_LIVE}")
