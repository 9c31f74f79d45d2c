"""Reading a batch, whose sender may be a client: within bounds, and with only plain attributes."""

import contextlib
from collections.abc import Callable
from typing import TypeVar, cast

from ringway.pubsub.protocol import Batch, Gap, Published
from ringway.values import unwrap
from ringway_overlay.errors import Malformed
from ringway_overlay.link.stream import MAX_ITEMS
from ringway_overlay.link.tab import SMALL
from ringway_overlay.packing import count_plain, unpack

Item = TypeVar("Item")

Charge = Callable[[int], None]


class _Flat(Published, frozen=True, tag=0):
    """The usual event. With no `Any` in it, the decoder checks all of it."""

    attributes: dict[str, str | int | float | bool | None]


_FlatBatch = list[_Flat | Gap]


def read_batch(message: bytes, kind: type[list[Item]], charge_for: Charge) -> list[Item]:
    """Its items, ready to be packed again. A large one is paid for."""
    return cast("list[Item]", _read_flat(message)) or _read_any(message, kind, charge_for)


def read_for_program(message: bytes, charge_for: Charge) -> tuple[Batch, int]:
    """Its items as a subscriber gets them, and how many values their attributes hold."""
    if flat := _read_flat(message):
        count = sum([len(item.attributes) for item in flat if isinstance(item, _Flat)])
        return cast("Batch", flat), count
    batch = _read_any(message, Batch, charge_for)
    return batch, unwrap(item.attributes for item in batch if isinstance(item, Published))


def _read_flat(message: bytes) -> _FlatBatch | None:
    if len(message) <= SMALL:
        with contextlib.suppress(Malformed):
            return unpack(message, _FlatBatch)
    return None


def _read_any(message: bytes, kind: type[list[Item]], charge_for: Charge) -> list[Item]:
    counted = min(len(message), MAX_ITEMS)  # at most, should it be refused
    try:
        counted = count_plain(message, MAX_ITEMS)
    finally:
        if len(message) > SMALL:
            charge_for(counted)
    return unpack(message, kind)
