"""Publishing many events in one call.

A list of plain events is checked and packed a column at a time, which is three times as fast as
event by event. That is only a fast path: the events that it declines are published one by one, and
any error is raised there. Retained events are split into batches, each of which is stored in one
write.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from itertools import count, repeat
from types import NoneType
from typing import Any, TypeVar

from ringway.permissions import Permission
from ringway.pubsub.events import MAX_UNCHECKED_SIZE, MIN_TRIMMED_SIZE, Attributes, Data, pack_event
from ringway.pubsub.hooks import RetainDenied, StorageOptions, check_delay
from ringway.pubsub.log import RECORD_OVERHEAD
from ringway.pubsub.protocol import EVENT_TAG, LAST_SEQ, Published
from ringway.pubsub.publish.flush import AwaitedEvents, Wait
from ringway.pubsub.publish.leases import AdvertisementLease
from ringway.pubsub.publish.publisher import CheckedEvent, EventCheck, Publisher
from ringway.pubsub.publish.queue import EventColumns
from ringway.pubsub.validation import BATCH_BYTES, MAX_EVENTS
from ringway.values import count_plain_values
from ringway_overlay.errors import BadInput, Error
from ringway_overlay.packing import pack, trimmed, unpack
from ringway_overlay.tasks import YieldBudget

T = TypeVar("T")

Events = Iterable[tuple[str, Attributes | None, Data]]

Options = Iterator[StorageOptions | None]  # one for each event

MIN_COLUMN_EVENTS = 8  # fewer events are quicker to publish one by one
_MAX_COLUMN_EVENTS = 1024  # the events that are checked between two chances to yield
_MAX_COLUMN_VALUES = 256 << 10  # the values in their attributes, which might contain themselves
_MAX_COLUMN_BYTES = 512 << 10  # the weight that is packed between two chances to yield


def options_for(events: Events, ids: Iterable[str | None] | None, delay: float) -> Options | None:
    """None if there is nothing to say of any event. A wrong id raises in its event's turn."""
    if ids is None:
        return repeat(StorageOptions(None, float(delay))) if check_delay(delay) else None
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        raise BadInput(f"ids is a list with an id for each event, not {type(ids).__name__}")
    if isinstance(ids, Sized) and isinstance(events, Sized) and len(ids) != len(events):
        raise BadInput(f"there are {len(ids):,} ids for {len(events):,} events")

    def each(ids: Iterable[str | None]) -> Options:
        yield from (StorageOptions.of(id, delay) for id in ids)
        raise BadInput("there are fewer ids than events")

    return each(ids)


def _next(options: Options | None) -> StorageOptions | None:
    return next(options) if options else None


async def publish_all(
    publisher: Publisher,
    check: EventCheck,
    events: Events,
    wait: Wait,
    retain: bool,
    options: Options | None = None,
) -> None:
    awaited = publisher.awaiting(wait)
    if retain:
        await retain_all(publisher, check, events, awaited, options)
    elif not options and isinstance(events, list | tuple) and len(events) >= MIN_COLUMN_EVENTS:
        await _publish_in_columns(publisher, check, events, awaited)
    else:
        await _publish_each(publisher, check, events, awaited, options)
    if awaited:
        await publisher.wait_for(wait, awaited)


async def retain_all(
    publisher: Publisher,
    check: EventCheck,
    events: Events,
    awaited: AwaitedEvents | None,
    options: Options | None = None,
) -> None:
    async def retain(batch: list[CheckedEvent]) -> None:
        try:
            _add_awaited(publisher, await publisher.publish_retained(batch), awaited)
        except RetainDenied as denial:
            if denial.index:
                await retain(batch[: denial.index])
            raise

    def check_with_options(
        subject: str, attributes: Attributes | None
    ) -> tuple[tuple[AdvertisementLease, StorageOptions | None], dict[str, Any]]:
        ad, checked = check(subject, attributes)
        return (ad, _next(options)), checked

    for batch in batches(check_with_options, events):
        await retain([CheckedEvent(ad, s, a, data, own) for (ad, own), s, a, data in batch])


def batches(
    check: Callable[[str, Attributes | None], tuple[T, dict[str, Any]]], events: Events
) -> Iterator[list[tuple[T, str, dict[str, Any], bytes]]]:
    """Check events and group them for storage. The events before an error are yielded first."""
    batch, size = list[tuple[T, str, dict[str, Any], bytes]](), 0
    try:
        for subject, attributes, data in events:
            ad, checked = check(subject, attributes)
            # A copy, as the program may fill one buffer again and again.
            copy = unpack(item := pack_event(LAST_SEQ, subject, checked, data), Published)
            stored = len(item)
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


async def _publish_each(
    publisher: Publisher,
    check: EventCheck,
    events: Events,
    awaited: AwaitedEvents | None,
    options: Options | None = None,
) -> None:
    is_live = bool(awaited and awaited.is_live)
    for subject, attributes, data in events:
        ad, checked = check(subject, attributes)
        item = await publisher.publish(ad, subject, checked, data, _next(options), is_live)
        if awaited:
            awaited.add(publisher.queue.last_seq, item)


async def _publish_in_columns(
    publisher: Publisher, check: EventCheck, events: Sequence[Any], awaited: AwaitedEvents | None
) -> None:
    """A slice is about twice what the last one published, so declined events waste little work."""
    at, length = 0, _MAX_COLUMN_EVENTS
    done: Sequence[Any]
    while at < len(events):
        laps = min(length, len(events) - at) // YieldBudget.LAP + 1
        await publisher.yield_budget.checkpoint(laps)
        if not publisher.has_room:  # a lone event does the waiting
            await _publish_each(publisher, check, done := events[at : at + 1], awaited)
        elif done := publish_leading(publisher, check, events[at : at + length]):
            _add_awaited(publisher, done, awaited)
            length = min(max(2 * len(done), length // 2), _MAX_COLUMN_EVENTS)
        else:
            done, length = events[at : at + MIN_COLUMN_EVENTS], 2 * MIN_COLUMN_EVENTS
            await _publish_each(publisher, check, done, awaited)
        at += len(done)


def _add_awaited(
    publisher: Publisher, latest: Sequence[bytes], awaited: AwaitedEvents | None
) -> None:
    if awaited:
        for seq, item in enumerate(latest, publisher.queue.last_seq - len(latest) + 1):
            awaited.add(seq, item)


def publish_leading(
    publisher: Publisher, check: EventCheck, events: Sequence[Any]
) -> Sequence[bytes]:
    """Publish a prefix of the events, perhaps empty, without waiting. Return the packed items."""
    queue, log = publisher.queue, publisher.log
    queue.empty()
    columns = pack_leading(publisher.permission, check, events, queue.last_seq + 1, log.room)
    if not (columns and all(map(publisher.is_ready, set(columns.ads)))):
        return []
    queue.put_all(columns)
    return columns.items


def pack_leading(
    permission: Permission, check: EventCheck, events: Sequence[Any], first_seq: int, room: int
) -> EventColumns | None:
    """Check and pack a prefix of the events, or return None to decline them.

    Any thread that can call `check` can do this. The attributes in the result are the program's own
    objects, and not copies.
    """
    if not (set(map(type, events)) <= {tuple, list} and set(map(len, events)) == {3}):
        return None
    subjects, attributes, data = zip(*events, strict=True)
    if NoneType in (kinds := set(map(type, attributes))):
        attributes = tuple({} if each is None else each for each in attributes)
    if not (kinds <= {dict, NoneType} and _are_plain(subjects, attributes, data)):
        return None
    try:
        ads = _ads_by_subject(permission, check, subjects, attributes)
        fields = repeat(EVENT_TAG), count(first_seq), subjects, attributes, data, repeat(None)
        items = _pack(zip(*fields, strict=False), room)
    except (Error, OverflowError, TypeError, UnicodeError):
        return None
    if not items:
        return None
    subjects, attributes = subjects[: len(items)], attributes[: len(items)]
    return EventColumns(list(map(ads.__getitem__, subjects)), items, subjects, attributes)


def _are_plain(subjects: Sequence[Any], attributes: Sequence[Any], data: Sequence[Any]) -> bool:
    return (
        set(map(type, subjects)) == {str}
        and set(map(type, data)) == {bytes}
        and count_plain_values(attributes, _MAX_COLUMN_VALUES) is not None
    )


def _ads_by_subject(
    permission: Permission, check: EventCheck, subjects: Sequence[str], attributes: Sequence[Any]
) -> dict[str, AdvertisementLease]:
    """Checking one event of each subject is enough, unless a filter limits what is published."""
    samples = dict(zip(subjects, attributes, strict=True))
    ads = {subject: check(subject, sample)[0] for subject, sample in samples.items()}
    if not permission.unlimited or any(ad.selector.filter for ad in ads.values()):
        for event in zip(subjects, attributes, strict=True):
            check(*event)
    return ads


def _pack(events: Iterable[tuple[object, ...]], room: int) -> list[bytes]:
    """Pack events until the room is used up, or until an event might be past a limit."""
    items, room = [], min(room, _MAX_COLUMN_BYTES)
    for item in map(pack, events):
        if room <= 0 or (size := len(item)) > MAX_UNCHECKED_SIZE:
            break
        room -= size + RECORD_OVERHEAD
        items.append(item if size < MIN_TRIMMED_SIZE else trimmed(item))
    return items
