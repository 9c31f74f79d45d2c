"""Events as programs give and receive them, their limits, and how they are packed."""

from typing import Any, TypeAlias, TypeVar

import msgspec

from ringway import values
from ringway.pubsub.protocol import EVENT_TAG, Published
from ringway.values import SCALARS
from ringway_overlay import codec
from ringway_overlay.errors import BadInput, Error, TooLarge
from ringway_overlay.identity import Id
from ringway_overlay.packing import pack, trimmed

T = TypeVar("T")

MAX_DATA = 16 << 20  # bytes of one event's data
MAX_ATTRIBUTES = 512 << 10  # bytes of its encoded attributes, with the subject
MIN_TRIMMED_SIZE = 400
"""A packed event of this size or more is copied, to free the packer's spare buffer space."""

MAX_UNCHECKED_SIZE = MAX_ATTRIBUTES // 2
"""A packed event up to this size is within all limits: in CBOR it is at most twice as large."""

UNKNOWN = Id(0)  # the publisher in a `Missed` whose events could have been anyone's

Attributes: TypeAlias = object  # a mapping, a dataclass, a struct or a model
Data = bytes | bytearray | memoryview


class Event(msgspec.Struct, frozen=True):
    subject: str
    attributes: dict[str, Any]
    data: bytes
    publisher: Id
    sender: str  # the name on the publisher's invitation
    seq: int  # counts all that the publisher has published since it started, from 1
    retained: bool = False  # it was kept from before the subscription, and did not come live

    def decode(self, type: type[T]) -> T:
        """The attributes as a dataclass, a struct or a model. `BadInput` names a field at fault."""
        return values.convert(self.attributes, type, f"the event on {self.subject}")


class Missed(Error):
    """Events of one publisher were lost to this subscription. Reading can continue afterwards."""

    def __init__(self, publisher: Id, count: int | None) -> None:
        super().__init__(publisher, count)
        self.publisher = publisher
        self.count = count  # None where nobody can tell, as after a long partition

    def __str__(self) -> str:
        if self.publisher == UNKNOWN:
            return "events may have been missed while the subscription's lease had lapsed"
        if self.count is None:
            return f"events from {self.publisher.short} may have been missed"
        return f"missed {self.count:,} events from {self.publisher.short}"


def as_received(attributes: Attributes | None) -> dict[str, Any]:
    """A copy of the attributes in the form in which they travel, which is what filters see."""
    if type(attributes) is not dict:
        return {} if attributes is None else _checked(attributes)
    for name in attributes:
        if type(name) is not str or type(attributes[name]) not in SCALARS:
            break
    else:
        return attributes.copy()
    if set(map(type, attributes)) != {str}:
        return _checked(attributes)
    return attributes | _checked({n: v for n, v in attributes.items() if type(v) not in SCALARS})


def _checked(attributes: object) -> dict[str, Any]:
    copy = values.to_wire(attributes, "the attributes", MAX_ATTRIBUTES)  # an item takes a byte
    if not isinstance(copy, dict):
        kind = values.type_name(type(attributes))
        raise BadInput(f"attributes are a mapping, a dataclass, a struct or a model, not {kind}")
    if bytes in map(type, copy):
        raise BadInput("an attribute's name is text, not bytes")
    return copy


def pack_event(seq: int, subject: str, attributes: dict[str, Any], data: Data) -> bytes:
    """Pack an event as one item of a batch, or raise if it is past a limit."""
    if type(data) is not bytes or len(data) > MAX_UNCHECKED_SIZE:
        if not isinstance(data, Data):
            raise BadInput(f"an event's data is bytes, not {type(data).__name__}")
        check_data(data := bytes(data))
    try:
        item = pack((EVENT_TAG, seq, subject, attributes, data, None))
    except (UnicodeError, OverflowError):
        _checked(attributes)  # names the attribute, which `as_received` passed by its type alone
        raise
    if len(item) < MIN_TRIMMED_SIZE:
        return item
    if (size := len(item) - len(data)) > MAX_UNCHECKED_SIZE:
        check_attributes(size)
        check_attributes(len(codec.encode(Published(seq, subject, attributes, data))) - len(data))
    return trimmed(item)


def check_data(data: bytes) -> None:
    if len(data) > MAX_DATA:
        raise TooLarge(f"an event's data is at most {MAX_DATA:,} bytes, not {len(data):,}")


def check_attributes(size: int) -> None:
    if size > MAX_ATTRIBUTES:
        raise TooLarge(f"an event's subject and attributes are at most {MAX_ATTRIBUTES:,} bytes")
