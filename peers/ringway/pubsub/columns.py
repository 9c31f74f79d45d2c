"""Checking and packing a list of plain events a column at a time, which is thrice as quick.

It is only a shortcut. What it does not take goes one by one, and is refused there if it must be.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, count
from types import NoneType
from typing import Any

from ringway.pubsub.events import FLAT, SURELY_FITS, WORTH_TRIMMING
from ringway.pubsub.log import RECORD_OVERHEAD
from ringway.pubsub.offering import Offering
from ringway.pubsub.protocol import Published
from ringway.pubsub.publisher import Cover, Publisher
from ringway_overlay.errors import Error
from ringway_overlay.packing import pack, trimmed

_MOST = 512 << 10


def publish_leading(publisher: Publisher, cover: Cover, events: Sequence[Any]) -> list[bytes]:
    """Publish the first so many events, or none, without waiting. Return their items."""
    if not (set(map(type, events)) <= {tuple, list} and set(map(len, events)) == {3}):
        return []
    publisher.queue.empty()
    subjects, attributes, data = zip(*events, strict=True)
    if NoneType in (kinds := set(map(type, attributes))):
        attributes = tuple({} if each is None else each for each in attributes)
    if not (kinds <= {dict, NoneType} and _are_plain(subjects, attributes, data)):
        return []
    try:
        offerings = _offerings(publisher, cover, subjects, attributes)
        seqs = count(publisher.queue.last_seq + 1)
        items = _pack(map(Published, seqs, subjects, attributes, data), publisher.log.room)
    except (Error, OverflowError, UnicodeError):
        return []
    if not (items and all(map(publisher.is_ready, offerings.values()))):
        return []
    subjects, attributes = subjects[: len(items)], attributes[: len(items)]
    publisher.queue.put_all(list(map(offerings.__getitem__, subjects)), items, subjects, attributes)
    return items


def _are_plain(subjects: Sequence[Any], attributes: Sequence[Any], data: Sequence[Any]) -> bool:
    filled = list(filter(None, attributes))
    return (
        set(map(type, subjects)) == {str}
        and set(map(type, data)) == {bytes}
        and set(map(type, set().union(*filled))) <= {str}
        and FLAT.issuperset(map(type, chain.from_iterable(map(dict.values, filled))))
    )


def _offerings(
    publisher: Publisher, cover: Cover, subjects: Sequence[str], attributes: Sequence[Any]
) -> dict[str, Offering]:
    """One event speaks for all of its subject, unless a filter limits what may be published."""
    samples = dict(zip(subjects, attributes, strict=True))
    offerings = {subject: cover(subject, sample)[0] for subject, sample in samples.items()}
    if not publisher.permission.unlimited or any(o.selector.filter for o in offerings.values()):
        for event in zip(subjects, attributes, strict=True):
            cover(*event)
    return offerings


def _pack(events: Iterable[Published], room: int) -> list[bytes]:
    """As many as the log has room for, up to one that might be past a limit."""
    items, room = [], min(room, _MOST)
    for item in map(pack, events):
        size = len(item)
        room -= size + RECORD_OVERHEAD
        if room < 0 or size > SURELY_FITS:
            break
        items.append(item if size < WORTH_TRIMMING else trimmed(item))
    return items
