"""Taking one publisher's events to one mailbox: in order, a parcel at a time, until it has them."""

import logging
import math
from collections.abc import Callable, Iterator

import trio

from ringway.mailbox.definition import Address, Intent, shard_for
from ringway.mailbox.outbox import DepositBuffer, NoRoom
from ringway.mailbox.protocol import DEPOSIT, Deposit, Full, Gone, Stored
from ringway.pubsub.events import as_stored
from ringway.pubsub.log import EventRecord
from ringway.pubsub.validation import BATCH_BYTES, MAX_EVENTS
from ringway.service import PeerContext
from ringway.store.shard import Vector
from ringway_overlay.errors import Error
from ringway_overlay.tasks import jittered

_RETRY_DELAY = 0.25  # seconds before a deposit that failed, or found no room, is repeated
_DEPOSIT_TIMEOUT = 3.0  # so that the latest trouble is known to whoever gives up waiting

# For so long, only a primary that has our earlier events may take later ones. After that, they
# may be gone for good.
_INSISTENCE = 60.0

_log = logging.getLogger("ringway")


class Courier:
    """The queue of one publisher's events for one mailbox, and the task that deposits them."""

    def __init__(
        self, context: PeerContext, address: Address, on_change: Callable[["Courier"], None]
    ):
        self.ref = address.ref
        self.intent = Intent(address)
        self.outbox = DepositBuffer()
        self.stored = 0
        self.last_listed = trio.current_time()
        self.is_gone = False  # by the word of a host that knows of its end
        self._context = context
        self._on_change = on_change
        self._after: Vector = {}
        self._previous = 0
        self._parcel_end = math.inf  # a parcel is sent again as it was, so that it has one repeat
        self._is_running = False

    def add(self, record: EventRecord) -> None:
        self.outbox.add([record])
        if not self._is_running:
            self._is_running = True
            self._context.start(self._run)

    async def _run(self) -> None:
        outbox = self.outbox
        while outbox.records and not self.is_gone:
            was_troubled = outbox.trouble is not None
            try:
                await self._deposit()
            except Error as error:
                outbox.trouble = error
                if trio.current_time() > outbox.last_progress + _INSISTENCE:
                    self._after = {}
            if outbox.trouble and not was_troubled:
                _log.info("events wait for the mailbox %s: %s", self.ref.name, outbox.trouble)
            self._on_change(self)
            if outbox.trouble:
                await trio.sleep(jittered(self._context.world.random, _RETRY_DELAY))
        self._is_running = False

    async def _deposit(self) -> None:
        if self.outbox.records[0].seq > self._parcel_end:
            self._parcel_end = math.inf
        parcel = list(self._next_parcel())
        self._parcel_end = self.outbox.records[len(parcel) - 1].seq
        request = Deposit(self.ref, parcel, self._after, self._previous)
        shard, deadline = shard_for(self.ref.name), trio.current_time() + _DEPOSIT_TIMEOUT
        match await self._context.ask(DEPOSIT, request, shard.position, deadline=deadline):
            case Stored(through, vector):
                self._after, self._previous = vector, through
                self.stored += len(self.outbox.advance(lambda record: record.seq <= through))
            case Full(reason):
                self.outbox.trouble = NoRoom(reason)
            case Gone():
                self.is_gone = True

    def _next_parcel(self) -> Iterator[bytes]:
        size = 0
        for count, record in enumerate(self.outbox.records):
            size += len(item := as_stored(record.item))
            is_full = count == MAX_EVENTS or (count and size > BATCH_BYTES)
            if is_full or record.seq > self._parcel_end:
                return
            yield item
