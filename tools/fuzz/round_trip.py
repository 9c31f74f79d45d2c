"""The property that all messages share."""

from collections.abc import Callable
from typing import Any

from ringway_overlay import codec, packing
from ringway_overlay.errors import Malformed

REFUSED = object()


def decode(data: bytes, kind: Any) -> Any:
    """The value, which must survive being sent on, or else `REFUSED`."""
    return _survivor(data, kind, codec.decode, codec.encode)


def unpack(data: bytes, kind: Any) -> Any:
    """The same, for MessagePack."""
    return _survivor(data, kind, packing.unpack, packing.pack)


def _survivor(
    data: bytes, kind: Any, read: Callable[[bytes, Any], Any], write: Callable[[Any], bytes]
) -> Any:
    try:
        value = read(data, kind)
    except Malformed:
        return REFUSED
    encoded = write(value)
    # As bytes, since NaN does not equal itself.
    assert write(read(encoded, kind)) == encoded, "it changed on its way"
    return value
