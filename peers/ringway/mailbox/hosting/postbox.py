"""One mailbox at its primary, which takes one step at a time: a read, and then at most one write.

What is kept here beside the loans is only derived from the shard. It is worked out again whenever
another host's writes have arrived, and changes in step with our own disk.
"""

import contextlib
import functools
import math
from collections.abc import AsyncIterator, Callable, Hashable, Iterable
from random import Random
from typing import TypeVar

import trio

from ringway.mailbox import protocol
from ringway.mailbox.definition import Limits, Ref
from ringway.mailbox.hosting import sorting
from ringway.mailbox.hosting.intake import Consignment, DepositQueue
from ringway.mailbox.hosting.ledger import MailboxLedger, Totals
from ringway.mailbox.hosting.loans import Loan, Loans, ReaderKey
from ringway.mailbox.protocol import DEAD, LONGEST_AHEAD, QUEUE, Place, VerdictKind, lane_of
from ringway.pubsub.validation import MAX_EVENTS
from ringway.store.handlers import redirecting
from ringway.store.hosting import PrimaryShard
from ringway.store.shard import Change, Vector
from ringway.store.shard.rows import Rows
from ringway_overlay.errors import TooLarge
from ringway_overlay.link import Contact
from ringway_overlay.tasks import Signal

T = TypeVar("T")

MAX_LOANS = 65_536


class Postbox:
    """The state of one mailbox at its primary, and its deposits, fetches and verdicts."""

    def __init__(self, mailbox: Ref, limits: Limits, random: Random) -> None:
        self.mailbox = mailbox
        self.limits = limits
        self.loans = Loans()
        self.totals = Totals()
        self.has_events, self.has_room = Signal(), Signal()
        self._random = random
        self._intake = DepositQueue()
        self._turn = trio.Lock()
        self._foreign_writes: Hashable = None
        self._heads = {lane: lane for lane in protocol.LANES}  # no parcel is before these keys
        self._cursors = dict(self._heads)  # and no event waits before these
        self._may_have_spent = True  # events, that are out of deliveries

    async def deposit(
        self, primary: PrimaryShard, consignment: Consignment
    ) -> protocol.Stored | protocol.Full:
        with self._intake.holding(consignment):
            async with self._turn:
                if not consignment.outcome:  # or else an earlier one's write took it along
                    await self._tidy(primary)
                    await self._store(primary, self._intake.along_with(consignment))
        assert consignment.outcome, "it was in some write"
        return consignment.outcome

    async def fetch(
        self, primary: PrimaryShard, caller: Contact, request: protocol.Fetch
    ) -> protocol.Fetched:
        reader, loans, lane = (caller.id, request.turn.reader), self.loans, request.lane
        ahead = min(self.limits.ack_timeout / 4, LONGEST_AHEAD)

        def lend(ledger: MailboxLedger) -> tuple[list[protocol.Lent], str]:
            return sorting.lend(ledger, self.limits, self._cursors[lane], loans.by_place, request)

        def note(outcome: tuple[list[protocol.Lent], str]) -> None:
            parcels, self._cursors[lane] = outcome
            until = trio.current_time() + ahead + self.limits.ack_timeout
            loan = Loan(reader, until, request.number)
            for parcel in parcels:
                for index, *_ in parcel.events:
                    loans.lend((parcel.parcel, index), loan, caller)

        async with self._tidied(primary):
            if reader in loans.departed or loans.since(reader, request.number):  # it is an old one
                return protocol.Fetched(primary.primary, [], ahead)
            if lost := self._never_received(primary, reader, request.turn):
                await self._settle(primary, [], lost)
            is_drained = self._cursors[lane] >= sorting.end_of(lane, self.totals)
            if is_drained or len(loans.by_place) + request.most > MAX_LOANS:
                return protocol.Fetched(primary.primary, [], ahead)
            (parcels, _), _ = await self._step(primary, lend, note)
        return protocol.Fetched(primary.primary, parcels, ahead)

    async def settle(
        self, primary: PrimaryShard, caller: Contact, request: protocol.Settle
    ) -> None:
        reader, loans, verdicts = (caller.id, request.turn.reader), self.loans, request.verdicts
        async with self._tidied(primary):
            acknowledged = [each.place for each in verdicts if each.kind == VerdictKind.ACK]
            unseen = {
                v.place
                for v in verdicts
                if v.kind == VerdictKind.UNSEEN and loans.is_with(v.place, reader)
            }
            unseen.update(
                self._never_received(primary, reader, request.turn) if request.leaving else ()
            )
            if not await self._settle(primary, acknowledged, sorted(unseen)) and acknowledged:
                await primary.confirm()  # they were done with, but perhaps only on our own disk
            for verdict in verdicts:
                if loans.is_with(verdict.place, reader) or loans.is_unclaimed(verdict.place):
                    self._reschedule(verdict)
            if request.leaving:
                loans.departed.append(reader)
                self._take_back(loans.of(reader))

    async def recall(self, reader: ReaderKey) -> None:
        """From a reader that has gone."""
        async with self._turn:
            self._take_back(self.loans.of(reader))

    async def inspect(self, primary: PrimaryShard) -> tuple[float | None, int]:
        """Bring the totals up to date. Return the backlog's age, and how many events expired."""
        async with self._tidied(primary):
            oldest = await self._expire(primary, QUEUE)
            expired, _ = await self._step(primary, MailboxLedger.expired)
        return oldest, expired

    async def tidy(self, primary: PrimaryShard) -> None:
        async with self._turn:
            await self._tidy(primary)

    @contextlib.asynccontextmanager
    async def _tidied(self, primary: PrimaryShard) -> AsyncIterator[None]:
        async with self._turn:
            await self._tidy(primary)
            yield

    async def _tidy(self, primary: PrimaryShard) -> None:
        if self._foreign_writes != (foreign_writes := primary.foreign_writes):
            await self._take_stock(primary)
            self._foreign_writes = foreign_writes
        self._take_back(self.loans.due(trio.current_time()))
        if self.limits.max_age < math.inf:
            for lane in protocol.LANES:
                await self._expire(primary, lane)
        while self._may_have_spent:
            await self._step(primary, self._bury, self._note_burial)

    async def _store(self, primary: PrimaryShard, batch: list[Consignment]) -> None:
        def store(ledger: MailboxLedger) -> list[int | None]:
            return [sorting.store(ledger, self.limits, each, primary.epoch) for each in batch]

        try:
            with redirecting():
                await primary.check_room([Change("", i) for each in batch for _, i in each.events])
        except TooLarge:
            batch[0].outcome = protocol.Full("the host that holds it has no room")
            return
        lasts, vector = await self._step(primary, store, lambda _: self.has_events.notify())
        if not vector and any(lasts):  # they are repeats, whose first write may lack its quorum
            vector = primary.replica.vector
            await primary.confirm()
        for each, last in zip(batch, lasts, strict=True):
            each.outcome = self._full() if last is None else protocol.Stored(last, vector)

    def _never_received(
        self, primary: PrimaryShard, reader: ReaderKey, turn: protocol.FetchTurn
    ) -> list[Place]:
        return self.loans.since(reader, turn.received.get(primary.primary, 0))

    def _full(self) -> protocol.Full:
        totals, limits = self.totals, self.limits
        if totals.size >= limits.max_bytes:
            return protocol.Full(f"it has reached its max_bytes of {limits.max_bytes:,}")
        dead = f", with {totals.dead:,} among the dead letters" if totals.dead else ""
        return protocol.Full(f"it has reached its max_events of {limits.max_events:,}{dead}")

    async def _take_stock(self, primary: PrimaryShard) -> None:
        self._take_back(list(self.loans.by_place))  # readers may have dealt with another primary
        self._foreign_writes, self.totals = None, Totals(position=self.totals.position)
        for lane in protocol.LANES:
            self._heads[lane] = self._cursors[lane] = lane
            start: str | None = lane
            while start:
                work = functools.partial(sorting.take_stock, limits=self.limits, start=start)
                (start, spent), _ = await self._step(primary, work)
                for place in spent:  # their readers may still be at work
                    self.loans.lend(
                        place, Loan(None, trio.current_time() + self.limits.ack_timeout)
                    )
        await self._step(primary, sorting.drop_repeats)
        self.has_room.notify()

    async def _expire(self, primary: PrimaryShard, lane: str) -> float | None:
        while True:
            work = functools.partial(sorting.expire, limits=self.limits, start=self._heads[lane])
            (self._heads[lane], age), _ = await self._step(primary, work)
            if age is None or age <= self.limits.max_age:
                return age

    def _bury(self, ledger: MailboxLedger) -> str | None:
        return sorting.bury(ledger, self.limits, self._cursors[QUEUE], self.loans.by_place)

    def _note_burial(self, grave: str | None) -> None:
        self._may_have_spent = grave is not None
        if grave:
            self._heads[DEAD] = min(self._heads[DEAD], grave)
            self._cursors[DEAD] = min(self._cursors[DEAD], grave)
            self.has_events.notify()

    async def _settle(
        self, primary: PrimaryShard, acknowledged: list[Place], unseen: list[Place]
    ) -> Vector:
        def note(_: None) -> None:
            for place in acknowledged:
                self.loans.end(place)
            if len(self.loans.by_place) + len(acknowledged) + MAX_EVENTS > MAX_LOANS:
                self.has_events.notify()
            self._take_back(unseen)

        work = functools.partial(sorting.settle, acknowledged=acknowledged, unseen=unseen)
        return (await self._step(primary, work, note))[1]

    def _reschedule(self, verdict: protocol.LetterVerdict) -> None:
        if verdict.kind == VerdictKind.EXTEND:
            self.loans.extend(verdict.place, trio.current_time() + self.limits.ack_timeout)
        elif verdict.kind == VerdictKind.RETRY and verdict.delay:
            self.loans.lend(verdict.place, Loan(None, trio.current_time() + verdict.delay))
            self.has_events.notify()  # for those who wait to see when it is due
        elif verdict.kind == VerdictKind.RETRY:
            self._take_back([verdict.place])

    def _take_back(self, places: Iterable[Place]) -> None:
        for place in places:
            self.loans.end(place)
            lane = lane_of(place[0])
            self._cursors[lane] = min(self._cursors[lane], place[0])
            self._may_have_spent = True
            self.has_events.notify()

    async def _step(
        self,
        primary: PrimaryShard,
        work: Callable[[MailboxLedger], T],
        note: Callable[[T], None] | None = None,
    ) -> tuple[T, Vector]:
        """Return what the work did, and its write's vector. `note` is called as that commits."""

        def draft(rows: Rows) -> tuple[T, list[Change], Totals]:
            ledger = MailboxLedger(rows, self.mailbox, self.totals, tag)
            return work(ledger), ledger.conclude(), ledger.totals

        def on_commit() -> None:
            if totals.queued + totals.dead < self.totals.queued + self.totals.dead:
                self.has_room.notify()
            self.totals = totals
            if note:
                note(result)

        tag = self._random.getrandbits(32)
        with redirecting():
            result, changes, totals = await primary.replica.run(draft)
        if (
            self._foreign_writes
        ):  # a copy may have gone ahead of the draft, and left our cursors stale
            primary.require_no_foreign_writes(self._foreign_writes)
        if not changes:
            on_commit()
        return result, await primary.write(changes, on_commit) if changes else {}
