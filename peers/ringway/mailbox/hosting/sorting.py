"""What a primary does with a mailbox's events, each as one draft on its ledger.

None has any other effect, as a transaction may be run twice.
"""

import itertools
from collections.abc import Container, Iterable, Iterator, Sequence

from ringway.mailbox.definition import Limits
from ringway.mailbox.hosting import marks
from ringway.mailbox.hosting.intake import Consignment
from ringway.mailbox.hosting.ledger import DONE, Label, MailboxLedger, Parcel, Totals, grave_of
from ringway.mailbox.protocol import QUEUE, Fetch, Lent, Place, lane_of
from ringway.pubsub.validation import BATCH_BYTES

_AT_ONCE = 1024  # parcels that one write deletes
_COUNTED_AT_ONCE = 8192


def store(
    ledger: MailboxLedger, limits: Limits, consignment: Consignment, epoch: int
) -> int | None:
    """As many as are new and fit. Return the last seq that it now has, or None if it is full."""
    origin, totals = consignment.origin, ledger.totals
    known = ledger.marks(run := f"{origin.id.hex()}{origin.incarnation.hex()}")
    last, size, new = marks.last_of(known), totals.size, dict[int, bytes]()
    room = limits.max_events - totals.queued - totals.dead
    for seq, item in consignment.events:
        if seq > last:
            if len(new) >= room or size >= limits.max_bytes:
                break
            last, size, new[seq] = seq, size + len(item), item
    if new:
        key = ledger.append(Parcel(origin.id, origin.name, list(new.values())))
        stretch = marks.Stretch(epoch, min(new), last)
        ledger.set_mark(run, marks.advanced(known, key, stretch, consignment.previous))
    return last if last >= consignment.events[0][0] else None


def drop_repeats(ledger: MailboxLedger) -> None:
    for run in ledger.contested_runs():
        for label in filter(None, map(ledger.label, marks.repeated(ledger.marks(run)))):
            for index in range(label.events):
                ledger.finish(label, index)


def lend(
    ledger: MailboxLedger, limits: Limits, start: str, lent: Container[Place], request: Fetch
) -> tuple[list[Lent], str]:
    """The first events that wait, and the key before which none then does."""
    parcels, size, count = list[Lent](), 0, 0
    for label in ledger.labels(start):
        parcel = None
        for index, deliveries in ledger.waiting(label, lent):
            is_alone = _goes_alone(deliveries, limits, request)
            if count and (is_alone or size + label.size // label.events > BATCH_BYTES):
                return parcels, label.key
            if not parcel:
                parcel = ledger.parcel(label)
                parcels.append(Lent(label.key, parcel.publisher, parcel.sender, []))
            item = parcel.items[index]
            parcels[-1].events.append((index, ledger.count_delivery(label, index, 1), item))
            size, count = size + len(item), count + 1
            if is_alone or count == request.most:
                return parcels, label.key
    return parcels, end_of(lane_of(start), ledger.totals)


def settle(ledger: MailboxLedger, acknowledged: Sequence[Place], unseen: Iterable[Place]) -> None:
    for label, index in _labelled(ledger, unseen):
        ledger.count_delivery(label, index, -1)
    late = {place for place in acknowledged if lane_of(place[0]) == QUEUE}
    for label, index in _labelled(ledger, acknowledged):
        if ledger.progress(label)[index] != DONE:
            late.discard((label.key, index))
        ledger.finish(label, index)
    for label, index in _labelled(ledger, ((grave_of(place), 0) for place in late)):
        ledger.finish(label, index)


def bury(ledger: MailboxLedger, limits: Limits, start: str, lent: Container[Place]) -> str | None:
    """Make dead letters of the first events that are out of deliveries. Return the first's key."""
    for label in itertools.takewhile(lambda each: each.is_opened, ledger.labels(start)):
        if spent := _spent(ledger, limits, label, lent):
            parcel = ledger.parcel(label)
            for place in spent:
                if not ledger.label(grave := grave_of(place)):  # or another primary has done so
                    alone = Parcel(parcel.publisher, parcel.sender, [parcel.items[place[1]]])
                    ledger.put(grave, alone, label.age)
                ledger.finish(label, place[1])
            return grave_of(spent[0])
    return None


def expire(ledger: MailboxLedger, limits: Limits, start: str) -> tuple[str, float | None]:
    """Drop some of a lane's oldest parcels. Return the key and age of the first that is left."""
    before = ledger.totals.queued + ledger.totals.dead
    first: tuple[str, float | None] = end_of(lane_of(start), ledger.totals), None
    for count, label in enumerate(ledger.labels(start)):
        if label.age <= limits.max_age or count == _AT_ONCE:
            first = label.key, label.age
            break
        for index in range(label.events):
            ledger.finish(label, index)
    if dropped := before - ledger.totals.queued - ledger.totals.dead:
        ledger.count_expired(dropped)
    return first


def take_stock(ledger: MailboxLedger, limits: Limits, start: str) -> tuple[str | None, list[Place]]:
    """Count some of a lane's parcels.

    Return the key to go on from, if there are more, and the events that have had a last delivery.
    """
    spent = list[Place]()
    for count, label in enumerate(ledger.labels(start)):
        if count == _COUNTED_AT_ONCE:
            return label.key, spent
        ledger.take_stock(label)
        if label.is_opened and lane_of(start) == QUEUE:
            spent += _spent(ledger, limits, label, ())
    return None, spent


def end_of(lane: str, totals: Totals) -> str:
    return f"{lane}{totals.position:012x}"


def _goes_alone(deliveries: int, limits: Limits, request: Fetch) -> bool:
    """So that a reader's crash makes no dead letter of an event that was only fetched with it."""
    is_last = request.lane == QUEUE and deliveries + 1 >= limits.max_deliveries
    return is_last and (deliveries > 0 or request.is_ahead)


def _spent(
    ledger: MailboxLedger, limits: Limits, label: Label, lent: Container[Place]
) -> list[Place]:
    waiting = ledger.waiting(label, lent)
    return [(label.key, index) for index, count in waiting if count >= limits.max_deliveries]


def _labelled(ledger: MailboxLedger, places: Iterable[Place]) -> Iterator[tuple[Label, int]]:
    """Those that are still there."""
    for key, group in itertools.groupby(sorted(places), lambda place: place[0]):
        if label := ledger.label(key):
            yield from ((label, index) for _, index in group if index < label.events)
