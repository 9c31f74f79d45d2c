"""Reading a batch, whose sender may be a client: within bounds, and with only plain attributes."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from ringway.pubsub.protocol import Gap, Published
from ringway_overlay.errors import Malformed
from ringway_overlay.link.stream import MAX_ITEMS
from ringway_overlay.link.tab import SMALL
from ringway_overlay.packing import count_plain, unpack

Item = TypeVar("Item")


class _Flat(Published, frozen=True, tag=0):
    """The usual event. With no `Any` in it, the decoder checks all of it."""

    attributes: dict[str, str | int | float | bool | None]


_FlatBatch = list[_Flat | Gap]


def read_batch(
    message: bytes, kind: type[list[Item]], charge_for: Callable[[int], None]
) -> tuple[list[Item], int]:
    """Its items, and how many values their attributes hold. A large one is paid for."""
    if len(message) <= SMALL:
        with contextlib.suppress(Malformed):
            flat = unpack(message, _FlatBatch)
            values = sum([len(item.attributes) for item in flat if isinstance(item, _Flat)])
            return cast("list[Item]", flat), values
    counted = min(len(message), MAX_ITEMS)  # at most, should it be refused
    try:
        counted = count_plain(message, MAX_ITEMS)
    finally:
        if len(message) > SMALL:
            charge_for(counted)
    batch = unpack(message, kind)
    return batch, count_values(item.attributes for item in batch if isinstance(item, Published))


def count_values(containers: Iterable[dict[Any, Any] | list[Any]]) -> int:
    """That they hold, at all depths."""
    total, pending = 0, list(containers)
    for container in pending:
        values = container.values() if isinstance(container, dict) else container
        total += len(values)
        pending += [value for value in values if isinstance(value, dict | list)]
    return total
