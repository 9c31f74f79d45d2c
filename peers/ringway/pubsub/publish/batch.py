"""Publishing several events, and waiting for them. Retained ones are stored by the batch.

Checking and packing a list of plain events a column at a time, which is thrice as quick.

It is only a shortcut. What it does not take goes one by one, and is refused there if it must be.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, count
from types import NoneType
from typing import Any, TypeVar

from ringway.permissions import Permission
from ringway.pubsub.events import MAX_UNCHECKED_SIZE, MIN_TRIMMED_SIZE, Attributes, Data, pack_event
from ringway.pubsub.log import RECORD_OVERHEAD
from ringway.pubsub.protocol import LAST_SEQ, Published
from ringway.pubsub.publish.flush import AwaitedEvents, Wait, check_wait
from ringway.pubsub.publish.leases import AdvertisementLease
from ringway.pubsub.publish.publisher import CheckedEvent, EventCheck, Publisher
from ringway.pubsub.publish.queue import EventColumns
from ringway.pubsub.validation import BATCH_BYTES, MAX_EVENTS
from ringway.values import SCALARS
from ringway_overlay import codec
from ringway_overlay.errors import Error
from ringway_overlay.packing import pack, trimmed, unpack
from ringway_overlay.tasks import YieldBudget

MIN_COLUMN_EVENTS = 8

_MAX_COLUMN_BYTES = 512 << 10


def publish_leading(
    publisher: Publisher, cover: EventCheck, events: Sequence[Any]
) -> Sequence[bytes]:
    """Publish the first so many events, or none, without waiting. Return their items."""
    queue = publisher.queue
    queue.empty()
    run = pack_leading(publisher.permission, cover, events, queue.last_seq + 1, publisher.log.room)
    if not (run and all(map(publisher.is_ready, set(run.ads)))):
        return []
    queue.put_all(run)
    return run.items


def pack_leading(
    permission: Permission, cover: EventCheck, events: Sequence[Any], first_seq: int, room: int
) -> EventColumns | None:
    """The first so many events, if they suit. Any thread can do this, if it can call `cover`.

    Their attributes are the program's own, and not copies.
    """
    if not (set(map(type, events)) <= {tuple, list} and set(map(len, events)) == {3}):
        return None
    subjects, attributes, data = zip(*events, strict=True)
    if NoneType in (kinds := set(map(type, attributes))):
        attributes = tuple({} if each is None else each for each in attributes)
    if not (kinds <= {dict, NoneType} and _are_plain(subjects, attributes, data)):
        return None
    try:
        ads = _ads_by_subject(permission, cover, subjects, attributes)
        items = _pack(map(Published, count(first_seq), subjects, attributes, data), room)
    except (Error, OverflowError, UnicodeError):
        return None
    if not items:
        return None
    subjects, attributes = subjects[: len(items)], attributes[: len(items)]
    return EventColumns(list(map(ads.__getitem__, subjects)), items, subjects, attributes)


def _are_plain(subjects: Sequence[Any], attributes: Sequence[Any], data: Sequence[Any]) -> bool:
    filled = list(filter(None, attributes))
    return (
        set(map(type, subjects)) == {str}
        and set(map(type, data)) == {bytes}
        and set(map(type, set().union(*filled))) <= {str}
        and SCALARS.issuperset(map(type, chain.from_iterable(map(dict.values, filled))))
    )


def _ads_by_subject(
    permission: Permission, cover: EventCheck, subjects: Sequence[str], attributes: Sequence[Any]
) -> dict[str, AdvertisementLease]:
    """One event speaks for all of its subject, unless a filter limits what may be published."""
    samples = dict(zip(subjects, attributes, strict=True))
    ads = {subject: cover(subject, sample)[0] for subject, sample in samples.items()}
    if not permission.unlimited or any(o.selector.filter for o in ads.values()):
        for event in zip(subjects, attributes, strict=True):
            cover(*event)
    return ads


def _pack(events: Iterable[Published], room: int) -> list[bytes]:
    """Until the room is used up, or up to one that might be past a limit."""
    items, room = [], min(room, _MAX_COLUMN_BYTES)
    for item in map(pack, events):
        if room <= 0 or (size := len(item)) > MAX_UNCHECKED_SIZE:
            break
        room -= size + RECORD_OVERHEAD
        items.append(item if size < MIN_TRIMMED_SIZE else trimmed(item))
    return items


T = TypeVar("T")

Events = Iterable[tuple[str, Attributes | None, Data]]

_MAX_COLUMN_EVENTS = 1024


async def publish_all(
    publisher: Publisher, cover: EventCheck, events: Events, wait: Wait, retain: bool
) -> None:
    check_wait(wait)
    awaited = None if wait == "buffered" else AwaitedEvents()
    if retain:
        await retain_all(publisher, cover, events, awaited)
    elif isinstance(events, list | tuple) and len(events) >= MIN_COLUMN_EVENTS:
        await _publish_in_runs(publisher, cover, events, awaited)
    else:
        await _publish_each(publisher, cover, events, awaited)
    if awaited:
        await publisher.wait_for(wait, awaited)


async def retain_all(
    publisher: Publisher, cover: EventCheck, events: Events, awaited: AwaitedEvents | None
) -> None:
    for batch in batches(cover, events):
        items = await publisher.publish_retained([CheckedEvent(*each) for each in batch])
        _note(publisher, items, awaited)


async def _publish_each(
    publisher: Publisher, cover: EventCheck, events: Events, awaited: AwaitedEvents | None
) -> None:
    for subject, attributes, data in events:
        ad, checked = cover(subject, attributes)
        item = await publisher.publish(ad, subject, checked, data)
        if awaited:
            awaited.add(publisher.queue.last_seq, item)


async def _publish_in_runs(
    publisher: Publisher, cover: EventCheck, events: Sequence[Any], awaited: AwaitedEvents | None
) -> None:
    """A run is twice as long as the last, so that little is spent on events that do not suit."""
    at, length = 0, _MAX_COLUMN_EVENTS
    done: Sequence[Any]
    while at < len(events):
        await publisher.yield_budget.checkpoint(
            min(length, len(events) - at) // YieldBudget.LAP + 1
        )
        if done := publish_leading(publisher, cover, events[at : at + length]):
            _note(publisher, done, awaited)
        else:
            done = events[at : at + MIN_COLUMN_EVENTS]
            await _publish_each(publisher, cover, done, awaited)
        at, length = at + len(done), min(2 * len(done), _MAX_COLUMN_EVENTS)


def _note(publisher: Publisher, latest: Sequence[bytes], awaited: AwaitedEvents | None) -> None:
    if awaited:
        for seq, item in enumerate(latest, publisher.queue.last_seq - len(latest) + 1):
            awaited.add(seq, item)


def batches(
    cover: Callable[[str, Attributes | None], tuple[T, dict[str, Any]]], events: Events
) -> Iterator[list[tuple[T, str, dict[str, Any], bytes]]]:
    """An error ends its batch, which is published before the error is raised."""
    batch, size = list[tuple[T, str, dict[str, Any], bytes]](), 0
    try:
        for subject, attributes, data in events:
            ad, checked = cover(subject, attributes)
            # A copy, as the program may fill one buffer again and again.
            copy = unpack(pack_event(LAST_SEQ, subject, checked, data), Published)
            stored = len(codec.encode(copy))
            if batch and (len(batch) == MAX_EVENTS or size + stored > BATCH_BYTES):
                yield batch
                batch, size = [], 0
            batch.append((ad, subject, copy.attributes, copy.data))
            size += stored
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch
