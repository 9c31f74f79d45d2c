"""Publishing several events, and waiting for them. Retained ones are stored by the batch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from ringway.pubsub.columns import SHORTEST_RUN, publish_leading
from ringway.pubsub.completion import Awaited, Wait, check_wait
from ringway.pubsub.events import Attributes, Data, pack_event
from ringway.pubsub.protocol import LAST_SEQ, Published
from ringway.pubsub.publisher import Covering, Draft, Publisher
from ringway.pubsub.vetting import BATCH_BYTES, MAX_EVENTS
from ringway_overlay import codec
from ringway_overlay.packing import unpack
from ringway_overlay.world import Stint

T = TypeVar("T")

Events = Iterable[tuple[str, Attributes | None, Data]]

_LONGEST_RUN = 1024


async def publish_all(
    publisher: Publisher, cover: Covering, events: Events, wait: Wait, retain: bool
) -> None:
    check_wait(wait)
    awaited = None if wait == "buffered" else Awaited()
    if retain:
        await retain_all(publisher, cover, events, awaited)
    elif isinstance(events, list | tuple) and len(events) >= SHORTEST_RUN:
        await _publish_in_runs(publisher, cover, events, awaited)
    else:
        await _publish_each(publisher, cover, events, awaited)
    if awaited:
        await publisher.wait_for(wait, awaited)


async def retain_all(
    publisher: Publisher, cover: Covering, events: Events, awaited: Awaited | None
) -> None:
    for batch in batches(cover, events):
        items = await publisher.publish_retained([Draft(*each) for each in batch])
        _note(publisher, items, awaited)


async def _publish_each(
    publisher: Publisher, cover: Covering, events: Events, awaited: Awaited | None
) -> None:
    for subject, attributes, data in events:
        offering, checked = cover(subject, attributes)
        item = await publisher.publish(offering, subject, checked, data)
        if awaited:
            awaited.add(publisher.queue.last_seq, item)


async def _publish_in_runs(
    publisher: Publisher, cover: Covering, events: Sequence[Any], awaited: Awaited | None
) -> None:
    """A run is twice as long as the last, so that little is spent on events that do not suit."""
    at, length = 0, _LONGEST_RUN
    done: Sequence[Any]
    while at < len(events):
        await publisher.stint.checkpoint(min(length, len(events) - at) // Stint.LAP + 1)
        if done := publish_leading(publisher, cover, events[at : at + length]):
            _note(publisher, done, awaited)
        else:
            done = events[at : at + SHORTEST_RUN]
            await _publish_each(publisher, cover, done, awaited)
        at, length = at + len(done), min(2 * len(done), _LONGEST_RUN)


def _note(publisher: Publisher, latest: Sequence[bytes], awaited: Awaited | None) -> None:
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
            offering, checked = cover(subject, attributes)
            # A copy, as the program may fill one buffer again and again.
            copy = unpack(pack_event(LAST_SEQ, subject, checked, data), Published)
            stored = len(codec.encode(copy))
            if batch and (len(batch) == MAX_EVENTS or size + stored > BATCH_BYTES):
                yield batch
                batch, size = [], 0
            batch.append((offering, subject, copy.attributes, copy.data))
            size += stored
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch
