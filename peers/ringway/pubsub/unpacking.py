"""Reading a batch, whose sender may be a client: within bounds, and with only plain attributes."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any, TypeVar

from msgspec import Raw

from ringway.pubsub.events import FLAT, MAX_ATTRIBUTES, MAX_NESTING
from ringway.pubsub.protocol import Published
from ringway_overlay.codec import Message
from ringway_overlay.errors import Malformed, TooLarge
from ringway_overlay.packing import unpack

Item = TypeVar("Item")

_SMALL = 64 << 10
_MAX_BESIDE_DATA = MAX_ATTRIBUTES + 64  # each of these bytes can become 70 bytes of memory
_KEYS = frozenset([str, bytes])


class _Outline(Message, frozen=True, tag=0):
    """A `Published`, which takes no memory to read."""

    seq: int
    subject: Raw
    attributes: Raw
    data: memoryview


def read_batch(
    message: bytes, kind: type[list[Item]], charge_for: Callable[[int], None]
) -> tuple[list[Item], int]:
    """Its items, and how many values their attributes hold."""
    if len(message) <= _SMALL:
        return _read(message, kind)
    values = len(message) - _data_in(message)  # at most
    try:
        if values > _MAX_BESIDE_DATA:
            raise TooLarge(
                f"a batch has at most {_MAX_BESIDE_DATA:,} bytes beside one event's data"
            )
        batch, held = _read(message, kind)
        if len(batch) == 1:
            values = held
        return batch, held
    finally:
        charge_for(min(values, _MAX_BESIDE_DATA))


def count_values(attributes: Iterable[dict[str, Any]]) -> int:
    """At all depths. Raises `Malformed` unless a publisher could have given them."""
    values, total = list(chain.from_iterable(map(dict.values, attributes))), 0
    for _ in range(MAX_NESTING + 1):
        total += len(values)
        if FLAT.issuperset(map(type, values)):
            return total
        values = [inner for value in values if type(value) not in FLAT for inner in _inside(value)]
    raise Malformed(f"attributes nest at most {MAX_NESTING} deep")


def _read(message: bytes, kind: type[list[Item]]) -> tuple[list[Item], int]:
    batch = unpack(message, kind)
    held = [item.attributes for item in batch if isinstance(item, Published) and item.attributes]
    return batch, count_values(held) if held else 0


def _data_in(message: bytes) -> int:
    try:
        return len(unpack(message, tuple[_Outline])[0].data)
    except Malformed:
        return 0  # it is not one event alone


def _inside(value: object) -> Iterable[object]:
    if isinstance(value, list):
        return value
    if isinstance(value, dict) and _KEYS.issuperset(map(type, value)):
        return value.values()
    raise Malformed("an attribute is neither a plain value, a list, nor a map with names for keys")
