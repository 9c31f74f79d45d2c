"""Taking one publisher's events to one group: in order, a batch at a time, until it has them.

The group knows the last seq that it has from this publisher, so a batch can always be sent again.
"""

import bisect
import contextlib
import itertools
import logging
import math
from collections.abc import Mapping
from typing import Protocol

import trio
from msgspec import Raw

from ringway.pubsub.hooks import StorageOptions, StoredCounts
from ringway.pubsub.log import ITEM, SEQ, EventRecord
from ringway.pubsub.protocol import LAST_SEQ
from ringway.pubsub.validation import BATCH_BYTES, MAX_EVENTS
from ringway.streams.client import StreamClient
from ringway.streams.commands import AwaitRoom, Deposit, Deposited, NewEvent, Outcome
from ringway.streams.definition import (
    STREAM,
    Address,
    Intent,
    NoSuchMailbox,
    NoSuchStream,
    wall_microseconds,
)
from ringway.streams.events import PIECES_ID_SIZE, Pieces, split_off_data
from ringway.streams.group import StreamGroupClient
from ringway.streams.publishing.buffer import DepositBuffer, NoRoom
from ringway_overlay.errors import Error, TooLarge
from ringway_overlay.tasks import Signal, jittered

_RETRY_DELAY = 0.25  # seconds before a deposit that failed is repeated
_LONGEST_GATHERING = 0.005
_ROOM_TIMEOUT = 4.0  # after which a full one is tried again, as it may have been suspended

_log = logging.getLogger("ringway")


class DepositorOwner(Protocol):
    options: dict[int, StorageOptions]  # by seq

    def on_progress(self, depositor: "Depositor") -> None: ...

    def on_removed(self, depositor: "Depositor") -> None: ...

    def on_turned_away(self, records: list[EventRecord], cause: str) -> None: ...


class Depositor:
    """The queue of one publisher's events for one group, and the task that deposits them."""

    def __init__(self, client: StreamClient, address: Address, owner: DepositorOwner) -> None:
        self.ref = address.ref
        self.intent = Intent(address.interest, address.limiting)
        self.buffer = DepositBuffer()
        self.counts = StoredCounts(self.ref.kind == STREAM)
        self.first_seq = LAST_SEQ  # of the events that it has been given
        self._context, self._group, self._owner = client.context, client.group(self.ref), owner
        self._pieces: tuple[int, Pieces] | None = None  # of the last large event, with its seq
        self._expected = 0  # events: as many as were in the last deposit, or came during it
        self._gather_until = -math.inf
        self._gathered = Signal()
        self._scope: trio.CancelScope | None = None  # while it runs

    def add(self, records: list[EventRecord]) -> None:
        self.buffer.add(records)
        self.first_seq = min(self.first_seq, records[0].seq)
        if len(self.buffer.records) >= self._expected:
            self._gathered.notify()
        if not self._scope:
            self._scope = trio.CancelScope()
            self._context.start(self._run)

    def stop(self) -> None:
        if self._scope:
            self._scope.cancel()

    async def _run(self) -> None:
        buffer = self.buffer
        assert self._scope, "`add` has made it"
        with self._scope:
            while buffer.records:
                await self._gather()
                if not buffer.records:
                    break
                was_troubled = buffer.trouble is not None
                try:
                    await self._deposit()
                except (NoSuchStream, NoSuchMailbox):
                    self._owner.on_removed(self)
                except Error as error:
                    buffer.trouble = NoRoom(str(error)) if isinstance(error, TooLarge) else error
                    if not was_troubled:
                        _log.info("events wait for %s: %s", self.ref, error)
                    self._owner.on_progress(self)
                    await trio.sleep(jittered(self._context.world.random, _RETRY_DELAY))
        self._scope = None

    async def _gather(self) -> None:
        """Let the tasks that the last deposit released publish again, for as long as that took.

        Otherwise they would form two groups that take turns, and each event would wait for two
        commits.
        """
        patience = self._gather_until - trio.current_time()
        if patience > 0 and len(self.buffer.records) < self._expected:
            await self._gathered.wait_at_most(patience)

    async def _deposit(self) -> None:
        buffer = self.buffer
        events = await self._next_events(1 if isinstance(buffer.trouble, NoRoom) else MAX_EVENTS)
        command = Deposit(events, wall_microseconds(self._context.world))
        began = trio.current_time()
        result = await self._group.request(command, Deposited, is_command=True)
        now = trio.current_time()
        is_behind = buffer.weight > BATCH_BYTES  # so a whole batch is likely to be there
        self._expected = 0 if is_behind else len(buffer.records)
        self._gather_until = now + min(now - began, _LONGEST_GATHERING)
        if result.through >= events[0].seq:
            self.counts.stored += max(len(buffer.advance(result.through)) - result.repeats, 0)
            self.counts.repeated += result.repeats
        if result.obstacle and result.suspended:
            # Whoever has lost the right to subscribe must not hold publishers up.
            subject = "" if result.suspended == self.ref else f"{self.ref} "
            cause = f"{result.suspended} is suspended, and {subject}{result.obstacle}"
            self._owner.on_turned_away(buffer.drop(lambda _: True), cause)
        elif result.obstacle:
            buffer.trouble = NoRoom(f"it {result.obstacle}")
        self._owner.on_progress(self)
        if buffer.records and result.obstacle:
            await wait_for_room(self._group)

    async def _next_events(self, most: int) -> list[NewEvent]:
        """A large event goes alone, after its data."""
        options, first = self._owner.options, self.buffer.records[0]
        item, data = split_off_data(first.item)
        if data:
            if not self._pieces or self._pieces[0] != first.seq:
                id = self._context.world.secret(PIECES_ID_SIZE)
                self._pieces = first.seq, Pieces(id, len(data))
            on_progress = (lambda: None) if most == 1 else self.buffer.note_progress
            await self._group.upload(self._pieces[1], data, on_progress)
            return [_new_event(first.seq, item, options, self._pieces[1])]
        records = self.buffer.records[:most]
        ends = list(itertools.accumulate(map(len, map(ITEM, records))))
        del records[max(bisect.bisect_right(ends, BATCH_BYTES), 1) :]
        if options:
            return [_new_event(record.seq, record.item, options, None) for record in records]
        return list(map(NewEvent, map(SEQ, records), map(Raw, map(ITEM, records))))


async def wait_for_room(group: StreamGroupClient) -> None:
    """It raises nothing, as a deposit will meet the same trouble."""
    with contextlib.suppress(Error), trio.move_on_after(_ROOM_TIMEOUT):
        await group.request(AwaitRoom(), Outcome, is_wait=True)


def _new_event(
    seq: int, item: bytes, options: Mapping[int, StorageOptions], pieces: Pieces | None
) -> NewEvent:
    if given := options.get(seq):
        return NewEvent(seq, Raw(item), given.id, round(1000 * given.delay), pieces)
    return NewEvent(seq, Raw(item), None, 0, pieces)
