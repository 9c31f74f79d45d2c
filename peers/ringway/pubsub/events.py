"""Events as programs give and get them."""

from collections.abc import Mapping
from types import NoneType
from typing import Any, get_args

import msgspec

from ringway.pubsub.protocol import Published
from ringway_overlay import codec
from ringway_overlay.errors import BadInput, Error, Malformed, TooLarge
from ringway_overlay.identity import Id
from ringway_overlay.packing import pack, trimmed, unpack

MAX_DATA = 16 << 20
MAX_ATTRIBUTES = 512 << 10  # encoded, with the subject
WORTH_TRIMMING = 400
SURELY_FITS = MAX_ATTRIBUTES // 2  # once packed: as CBOR it is at most twice as large

UNKNOWN = Id(0)  # the publisher of events that may have been missed from any

Attributes = Mapping[str, Any]
Data = bytes | bytearray | memoryview

FLAT = frozenset([str, int, float, bool, bytes, NoneType])

_UNFIT = f"names are text, integers fit 64 bits, and values nest at most {codec.MAX_DEPTH - 3} deep"


class Event(msgspec.Struct, frozen=True):
    subject: str
    attributes: dict[str, Any]
    data: bytes
    publisher: Id
    sender: str  # the name on the publisher's invitation
    seq: int  # counts all that the publisher has published since it started, from 1
    retained: bool = False  # it was kept from before the subscription, and did not come live


class Missed(Error):
    """Events of one publisher were lost to this subscription, which can be read on from here."""

    def __init__(self, publisher: Id, count: int | None) -> None:
        super().__init__(publisher, count)
        self.publisher = publisher
        self.count = count  # None where nobody can tell, as after a long partition

    def __str__(self) -> str:
        if self.publisher == UNKNOWN:
            return "events may have been missed while the directory was too busy to renew our lease"
        if self.count is None:
            return f"events from {self.publisher.short} may have been missed"
        return f"missed {self.count:,} events from {self.publisher.short}"


def as_received(attributes: Attributes | None) -> dict[str, Any]:
    """A copy of the attributes as subscribers will see them, and so as filters must."""
    if attributes is None:
        return {}
    if type(attributes) is dict:
        for name, value in attributes.items():
            if type(name) is not str or type(value) not in FLAT:
                break
        else:
            return attributes.copy()
    if not isinstance(attributes, Mapping):
        raise BadInput(f"attributes are a mapping, not {type(attributes).__name__}")
    try:
        plain = msgspec.to_builtins(attributes, builtin_types=get_args(Data), enc_hook=_as_base)
        as_in_a_batch = codec.encode([[_without_views(plain)]])
        return codec.decode(as_in_a_batch, list[list[dict[str, Any]]])[0][0]
    except (TypeError, UnicodeError) as error:
        raise BadInput(f"bad attribute: {error}") from None
    except (Malformed, RecursionError):
        raise BadInput(f"bad attribute: {_UNFIT}") from None


def _without_views(value: Any) -> Any:
    """The encoders would make text, or a list of numbers, of a memoryview."""
    if isinstance(value, dict):
        return {name: _without_views(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_without_views(each) for each in value]
    return bytes(value) if isinstance(value, memoryview) else value


def _as_base(value: object) -> object:
    """A NumPy float, say, travels as the built-in type that it extends."""
    match value:
        case Mapping():
            return dict(value)
        case float():
            return float.__float__(value)
        case int():
            return int.__int__(value)
        case str():
            return str.__str__(value)
    raise TypeError(f"a value of type {type(value).__name__} cannot be sent")


def pack_event(seq: int, subject: str, attributes: dict[str, Any], data: Data) -> bytes:
    """An event as an item of a batch, if it is within the limits."""
    if type(data) is not bytes or len(data) > SURELY_FITS:
        if not isinstance(data, Data):
            raise BadInput(f"an event's data is bytes, not {type(data).__name__}")
        check_data(data := bytes(data))
    try:
        item = pack(event := Published(seq, subject, attributes, data))
    except UnicodeError as error:
        raise BadInput(f"bad attribute: {error}") from None
    except OverflowError:
        raise BadInput(f"bad attribute: {_UNFIT}") from None
    if len(item) < WORTH_TRIMMING:
        return item
    if (size := len(item) - len(data)) > SURELY_FITS:
        check_attributes(size)
        check_attributes(len(codec.encode(event)) - len(data))
    return trimmed(item)


def as_stored(item: bytes) -> bytes:
    """An item as mailboxes and retained events hold it: in CBOR, like all that is stored."""
    return codec.encode(unpack(item, Published))


def check_data(data: bytes) -> None:
    if len(data) > MAX_DATA:
        raise TooLarge(f"an event's data is at most {MAX_DATA:,} bytes, not {len(data):,}")


def check_attributes(size: int) -> None:
    if size > MAX_ATTRIBUTES:
        raise TooLarge(f"an event's subject and attributes are at most {MAX_ATTRIBUTES:,} bytes")
