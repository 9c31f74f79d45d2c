"""Events as programs give and get them."""

from collections.abc import Mapping
from types import NoneType
from typing import Any

import msgspec

from ringway_overlay import codec
from ringway_overlay.errors import BadInput, Error, Malformed
from ringway_overlay.identity import Id

MAX_DATA = 16 << 20
MAX_ATTRIBUTES = 512 << 10  # encoded

Attributes = Mapping[str, Any]
Data = bytes | bytearray | memoryview

_PLAIN = frozenset([str, float, bool, bytes, NoneType])
_INTEGERS = range(-(2**64), 2**64)


class Event(msgspec.Struct, frozen=True):
    subject: str
    attributes: dict[str, Any]
    data: bytes
    publisher: Id
    sender: str  # the name on the publisher's invitation
    seq: int  # counts all that the publisher has published since it started, from 1


class Missed(Error):
    """Events of one publisher were lost to this subscription, which can be read on from here."""

    def __init__(self, publisher: Id, count: int | None) -> None:
        super().__init__(publisher, count)
        self.publisher = publisher
        self.count = count  # None where nobody can tell, as after a long partition

    def __str__(self) -> str:
        if self.count is None:
            return f"events from {self.publisher.short} may have been missed during an outage"
        return f"missed {self.count:,} events from {self.publisher.short}"


def as_received(attributes: Attributes | None) -> dict[str, Any]:
    """The attributes as subscribers will see them, which is how filters must see them too."""
    if attributes is None:
        return {}
    if type(attributes) is dict:
        for name, value in attributes.items():
            kind = type(value)
            if type(name) is not str or not (
                kind in _PLAIN or (kind is int and value in _INTEGERS)
            ):
                break
        else:
            return attributes
    if not isinstance(attributes, Mapping):
        raise BadInput(f"attributes are a mapping, not {type(attributes).__name__}")
    try:
        # As deeply nested as in a batch.
        return codec.decode(codec.encode([[dict(attributes)]]), list[list[dict[str, Any]]])[0][0]
    except (TypeError, UnicodeError) as error:
        raise BadInput(f"bad attribute: {error}") from None
    except (Malformed, RecursionError):
        raise BadInput(
            "bad attribute: names are text, integers fit 64 bits, "
            f"and values nest at most {codec.MAX_DEPTH - 3} deep"
        ) from None
