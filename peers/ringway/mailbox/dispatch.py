"""A publisher's part: knowing which mailboxes there are, and giving each its events.

An event is sent to the mailboxes of a list that is at most `LISTING_TTL` older than it. An event
with no such list yet is held until a host has given one. So a peer asks only while it publishes.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator

import trio

from ringway.content import Index
from ringway.content.language.evaluation import Attributes
from ringway.mailbox.courier import Courier
from ringway.mailbox.definition import Address, Ref
from ringway.mailbox.outbox import DepositBuffer, NoRoom
from ringway.mailbox.protocol import ADDRESSES, LISTING_TTL, Addresses, Enquiry
from ringway.placement import REQUEST_TIMEOUT
from ringway.pubsub.log import CAPACITY, EventRecord, RecordBatch, weight_of
from ringway.service import PeerContext
from ringway_overlay.errors import Denied, Error, Unavailable
from ringway_overlay.tasks import jittered

_ALL_COURIERS = 8 * CAPACITY
_RETRY_DELAY = 0.25  # seconds before a failed request for the list of mailboxes is repeated
_ENQUIRY_TIMEOUT = 2.0  # seconds to find a host that is in touch with others, before any will do

# A host that leaves a mailbox out may only be behind, so we go on until its primary says that it
# is gone. Primaries can say so for far longer than this.
_UNLISTED_FOR = 3600.0


class MailboxDispatcher:
    """Pub/sub's durable sink: it gives each event to the couriers of the mailboxes that want it."""

    def __init__(self, context: PeerContext) -> None:
        self.on_change: list[Callable[[], None]] = []
        self.on_discard: list[Callable[[int, str], None]] = []
        self.is_backed_up = False  # some event might have to wait
        self._context = context
        self._couriers: dict[Ref, Courier] = {}
        self._index: Index[Courier] = Index()
        self._held = DepositBuffer()
        self._digest = b""
        self._listed: list[Courier] = []
        self._known_until = -math.inf
        self._ask_from = -math.inf  # ahead of that, so that a steady stream is never held
        self._stored_by_former: list[int] = []
        self._weight = 0  # of all couriers' outboxes
        context.trust.on_renewal.append(self._on_renewal)

    @property
    def stored(self) -> list[int]:
        """How many events each mailbox has taken, of those that took any."""
        return [*self._stored_by_former, *(c.stored for c in self._couriers.values() if c.stored)]

    def offer(self, run: RecordBatch) -> None:
        time = run.records[-1].time
        if time > self._ask_from:
            self._ask_from = math.inf
            self._context.start(self._learn)
        if time > self._known_until:
            self._held.add(run.records)
            self.is_backed_up |= self._held.is_full
        elif self._couriers:
            for event in zip(*run, strict=True):
                self._route(*event)

    def must_wait(self, subject: str, attributes: Attributes, since: float) -> bool:
        """Whether there is no room for an event yet. Raises once waiting is no use."""
        couriers = [c for c in self._takers(subject, attributes) if c.outbox.records]
        if self._weight < _ALL_COURIERS:
            couriers = [each for each in couriers if each.outbox.is_full]
        obstacles = self._name(couriers, held=self._held.is_full)
        for name, outbox in obstacles:
            if not _is_hopeful(outbox, since):
                raise _failure("the event was not published", name, outbox)
        return bool(obstacles)

    def is_pending(self, first: int, last: int, since: float) -> bool:
        return any(_is_hopeful(outbox, since) for _, outbox in self._unstored(first, last))

    def unstored(self) -> Iterator[EventRecord]:
        """An event comes once for each mailbox that waits for it."""
        for outbox in self._outboxes():
            yield from outbox.records

    def raise_for_unstored(self, first: int, last: int) -> None:
        for name, outbox in self._unstored(first, last):
            raise _failure("not every event is stored yet", name, outbox)

    def forfeit(self, is_forfeit: Callable[[EventRecord], bool]) -> bool:
        """Drop the events that a renewed capability does not allow, and say if there were any."""
        return bool(sum(each.keep_only(lambda r: not is_forfeit(r)) for each in self._outboxes()))

    def _outboxes(self) -> list[DepositBuffer]:
        return [self._held, *(courier.outbox for courier in self._couriers.values())]

    def _unstored(self, first: int, last: int) -> list[tuple[str | None, DepositBuffer]]:
        couriers = (each for each in self._couriers.values() if each.outbox.has_any(first, last))
        return self._name(couriers, held=self._held.has_any(first, last))

    def _name(
        self, couriers: Iterable[Courier], *, held: bool
    ) -> list[tuple[str | None, DepositBuffer]]:
        named: list[tuple[str | None, DepositBuffer]] = [(c.ref.name, c.outbox) for c in couriers]
        return [*named, (None, self._held)] if held else named

    def _takers(self, subject: str, attributes: Attributes) -> Iterator[Courier]:
        for courier in self._index.match(subject, attributes):
            if courier.intent.is_allowed(subject, attributes):
                yield courier

    def _route(self, record: EventRecord, subject: str, attributes: Attributes) -> None:
        for courier in self._takers(subject, attributes):
            courier.add(record)
            self._weight += weight_of([record])
            self.is_backed_up |= self._weight >= CAPACITY

    async def _learn(self) -> None:
        held = self._held
        while True:
            asked, chain = trio.current_time(), self._context.trust.chain
            try:
                listing = await self._enquire()
            except Error as error:
                held.trouble = error
            else:
                if chain is not self._context.trust.chain:
                    continue
                self._digest, self._known_until = listing.digest, asked + LISTING_TTL
                self._take(listing.addresses)
                known = held.advance(lambda each: each.time <= self._known_until)
                for record in known if self._couriers else ():
                    self._route(record, (event := record.decode()).subject, event.attributes)
            self._changed()
            if not held.records:
                self._ask_from = self._known_until - LISTING_TTL / 2
                return
            if held.trouble:
                await trio.sleep(jittered(self._context.world.random, _RETRY_DELAY))

    async def _enquire(self) -> Addresses:
        """A host on its own may be out of date, or all that is left. It is believed last."""
        ask, now = self._context.ask, trio.current_time
        with contextlib.suppress(Unavailable), trio.move_on_after(_ENQUIRY_TIMEOUT):
            return await ask(ADDRESSES, Enquiry(self._digest), deadline=now())
        return await ask(ADDRESSES, Enquiry(self._digest, last_resort=True), deadline=now())

    def _take(self, addresses: list[Address] | None) -> None:
        if addresses is not None:
            self._listed = [self._couriers.get(each.ref) or self._add(each) for each in addresses]
        now = trio.current_time()
        for courier in self._listed:
            courier.last_listed = now
        for courier in list(self._couriers.values()):
            if now > courier.last_listed + _UNLISTED_FOR and not courier.outbox.records:
                self._remove(courier)

    def _add(self, address: Address) -> Courier:
        courier = self._couriers[address.ref] = Courier(self._context, address, self._on_progress)
        self._index.add(courier.intent.selector, courier)
        return courier

    def _remove(self, courier: Courier) -> None:
        del self._couriers[courier.ref]
        self._index.remove(courier.intent.selector, courier)
        if courier.stored:
            self._stored_by_former.append(courier.stored)
        self._digest = b""  # a suspended one may have room again

    def _on_progress(self, courier: Courier) -> None:
        if courier.is_gone:
            reason = f"the mailbox {courier.ref.name} was removed, or is suspended and full"
            for callback in self.on_discard:
                callback(len(courier.outbox.records), reason)
            self._remove(courier)
        self._changed()

    def _on_renewal(self) -> None:
        """Wider rights may concern further mailboxes."""
        self._digest, self._known_until = b"", -math.inf
        if self._ask_from < math.inf:  # or else it is asking now
            self._ask_from = -math.inf

    def _changed(self) -> None:
        self._weight = sum(courier.outbox.weight for courier in self._couriers.values())
        self.is_backed_up = self._held.is_full or self._weight >= CAPACITY
        for callback in self.on_change:
            callback()


def _is_hopeful(outbox: DepositBuffer, since: float) -> bool:
    is_due = trio.current_time() > max(since, outbox.last_progress) + REQUEST_TIMEOUT
    return not (is_due or isinstance(outbox.trouble, Denied))


def _failure(outcome: str, mailbox: str | None, outbox: DepositBuffer) -> Error:
    trouble = outbox.trouble or "it does not answer"
    if isinstance(trouble, Denied):
        return trouble
    if mailbox is None:
        return Unavailable(f"{outcome}: no host has said which mailboxes there are ({trouble})")
    state = "is full" if isinstance(trouble, NoRoom) else "is out of reach"
    return Unavailable(f"{outcome}: the mailbox {mailbox} {state} ({trouble})")
