"""Checking and packing a list of plain events a column at a time, which is thrice as quick.

It is only a shortcut. What it does not take goes one by one, and is refused there if it must be.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, count
from types import NoneType
from typing import Any

from ringway.permissions import Permission
from ringway.pubsub.events import SURELY_FITS, WORTH_TRIMMING
from ringway.pubsub.log import RECORD_OVERHEAD
from ringway.pubsub.offering import Offering
from ringway.pubsub.protocol import Published
from ringway.pubsub.publisher import Covering, Publisher
from ringway.pubsub.queue import Columns
from ringway.values import SCALARS
from ringway_overlay.errors import Error
from ringway_overlay.packing import pack, trimmed

SHORTEST_RUN = 8

_MOST = 512 << 10


def publish_leading(
    publisher: Publisher, cover: Covering, events: Sequence[Any]
) -> Sequence[bytes]:
    """Publish the first so many events, or none, without waiting. Return their items."""
    queue = publisher.queue
    queue.empty()
    run = pack_leading(publisher.permission, cover, events, queue.last_seq + 1, publisher.log.room)
    if not (run and all(map(publisher.is_ready, set(run.offerings)))):
        return []
    queue.put_all(run)
    return run.items


def pack_leading(
    permission: Permission, cover: Covering, events: Sequence[Any], first_seq: int, room: int
) -> Columns | None:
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
        offerings = _offerings(permission, cover, subjects, attributes)
        items = _pack(map(Published, count(first_seq), subjects, attributes, data), room)
    except (Error, OverflowError, UnicodeError):
        return None
    if not items:
        return None
    subjects, attributes = subjects[: len(items)], attributes[: len(items)]
    return Columns(list(map(offerings.__getitem__, subjects)), items, subjects, attributes)


def _are_plain(subjects: Sequence[Any], attributes: Sequence[Any], data: Sequence[Any]) -> bool:
    filled = list(filter(None, attributes))
    return (
        set(map(type, subjects)) == {str}
        and set(map(type, data)) == {bytes}
        and set(map(type, set().union(*filled))) <= {str}
        and SCALARS.issuperset(map(type, chain.from_iterable(map(dict.values, filled))))
    )


def _offerings(
    permission: Permission, cover: Covering, subjects: Sequence[str], attributes: Sequence[Any]
) -> dict[str, Offering]:
    """One event speaks for all of its subject, unless a filter limits what may be published."""
    samples = dict(zip(subjects, attributes, strict=True))
    offerings = {subject: cover(subject, sample)[0] for subject, sample in samples.items()}
    if not permission.unlimited or any(o.selector.filter for o in offerings.values()):
        for event in zip(subjects, attributes, strict=True):
            cover(*event)
    return offerings


def _pack(events: Iterable[Published], room: int) -> list[bytes]:
    """Until the room is used up, or up to one that might be past a limit."""
    items, room = [], min(room, _MOST)
    for item in map(pack, events):
        if room <= 0 or (size := len(item)) > SURELY_FITS:
            break
        room -= size + RECORD_OVERHEAD
        items.append(item if size < WORTH_TRIMMING else trimmed(item))
    return items
