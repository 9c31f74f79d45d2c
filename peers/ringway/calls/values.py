"""Requests and replies: their limits, and their encoding."""

from dataclasses import dataclass

from ringway.values import to_wire
from ringway_overlay import codec
from ringway_overlay.errors import TooLarge

MAX_VALUE = 16 << 20  # bytes, or that many once it is encoded
MAX_ITEMS = 500_000  # fewer than a link takes in a client's message

_HEAD = 5  # that encoding adds to bytes or text


@dataclass(frozen=True)
class Typed:
    """A request that a person typed: `data` for a `verbatim` service, and `value` for others."""

    data: bytes
    value: object


def encode(value: object, noun: str) -> bytes:
    data = codec.encode(to_wire(value, f"the {noun}", MAX_ITEMS))
    if len(data) > MAX_VALUE + _HEAD:
        raise TooLarge(f"a {noun} is at most {MAX_VALUE:,} bytes")
    return data
