"""What callers and servers say to each other.

A session is one stream from a caller to one service. Each of its messages is a batch, in
MessagePack, of items about numbered attempts. An attempt goes one of two ways:

    caller   Start                 |   Reserve                      Start
    server          an outcome     |            [Queued]  Reserved          an outcome

Nothing runs before `Start`, and nothing at all in an attempt that is `Declined` or finds the
service `Full`.
"""

from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta, Raw

from ringway.calls.batching import MAX_BATCH_ITEMS
from ringway.directory import SearchableKind
from ringway.values import from_wire, to_wire
from ringway_overlay.codec import Message
from ringway_overlay.errors import TooLarge
from ringway_overlay.packing import count_plain, is_scalar, pack, unpack
from ringway_overlay.rpc import Stream, StreamMethod
from ringway_overlay.rpc.stream import MAX_ITEMS as MAX_ITEMS_READ

SERVE, CALL = "serve", "call"

SERVERS = SearchableKind("server", right=SERVE, search_right=CALL)  # content: the encoded name

HEARTBEAT_INTERVAL = 1.0  # between a server's messages, while it has a session's calls
MAX_CONCURRENCY = 100_000  # calls that one service runs at once
MAX_TYPE_NAME, MAX_ERROR = 256, 4096  # characters of a handler's exception
MAX_VALUE = 16 << 20  # bytes of a request or a reply, which is encoded unless it is bytes or text
MAX_ITEMS = 500_000  # in a request or a reply; fewer than a link takes in a client's message
MAX_SHARED_VALUE = 16 << 10  # bytes: a larger value gets a session of its own, to hold up no other
_ENCODING_OVERHEAD = 5  # bytes that MessagePack adds to bytes or text

_ANY: Any = Any
Count = Annotated[int, Meta(ge=0, le=MAX_CONCURRENCY)]
Timeout = Annotated[float, Meta(ge=0)] | None


class OpenSession(Message, frozen=True):
    name: str
    service: int  # the number of the service's lease
    is_single: bool = False  # it is for one attempt, and so may carry large values
    resume: int | None = None  # an attempt that has started, and goes on in this session


class Start(Message, frozen=True, tag=0):
    number: int
    request: Raw
    timeout: Timeout = None
    is_reserved: bool = False


class Reserve(Message, frozen=True, tag=1):
    """Asks for a slot."""

    number: int


class Announce(Message, frozen=True, tag=2):
    """A large `Start` follows. Its time runs from now, and its slot is kept while it travels."""

    number: int
    timeout: Timeout = None


class Cancel(Message, frozen=True, tag=3):
    number: int


class Returned(Message, frozen=True, tag=0):
    number: int
    reply: Raw


class Raised(Message, frozen=True, tag=1):
    number: int
    type_name: Annotated[str, Meta(max_length=MAX_TYPE_NAME)]
    message: Annotated[str, Meta(max_length=MAX_ERROR)]


class Expired(Message, frozen=True, tag=2):
    """The handler was cancelled at the caller's deadline."""

    number: int


class Declined(Message, frozen=True, tag=3):
    """The tenant has too many attempts there, or after `Reserved`, `Start` did not come in time."""

    number: int


class Full(Message, frozen=True, tag=4):
    """A `Start` with no reservation found no free slot."""

    number: int


class Queued(Message, frozen=True, tag=5):
    """All slots are taken. `Reserved` follows once one is free."""

    number: int


class Reserved(Message, frozen=True, tag=6):
    """A slot is kept for the attempt."""

    number: int
    expected: Count  # other attempts for which a slot is kept


class LargeReply(Message, frozen=True, tag=7):
    """The caller is to resume the attempt in a session of its own, and gets the reply there."""

    number: int


class Terms(Message, frozen=True, tag=8):
    """The first item of a session."""

    concurrency: Annotated[int, Meta(ge=1, le=MAX_CONCURRENCY)]
    idempotent: bool = False
    verbatim: bool = False


class Ended(Message, frozen=True, tag=9):
    """The service has ended. Only these attempts go on, and no other has run or will."""

    accepted: Annotated[list[int], Meta(max_length=MAX_CONCURRENCY)]


CallerItem = Start | Reserve | Announce | Cancel
Outcome = Returned | Raised | Expired
ServerItem = Outcome | Declined | Full | Queued | Reserved | LargeReply | Terms | Ended


class CallerBatch(Message, frozen=True):
    items: Annotated[list[CallerItem], Meta(max_length=MAX_BATCH_ITEMS)]


class ServerBatch(Message, frozen=True):
    """With no items, it is a heartbeat."""

    items: Annotated[list[ServerItem], Meta(max_length=MAX_BATCH_ITEMS)]
    others: Count = 0  # other callers' calls that are running
    expected: Count = 0  # attempts for which a slot is kept


CALL_STREAM = StreamMethod(
    "call", OpenSession, right=CALL, limit=2048, sent=(CallerBatch,), returned=(ServerBatch,)
)


@dataclass(frozen=True)
class TypedInput:
    """A request that a person typed: `data` for a `verbatim` service, and `value` for others."""

    data: bytes
    value: object


def encode_value(value: object, noun: str) -> bytes:
    """The `noun` is "the request" or "the reply"."""
    data = pack(value if type(value) is bytes else to_wire(value, noun, MAX_ITEMS))
    if len(data) > MAX_VALUE + _ENCODING_OVERHEAD:
        raise TooLarge(f"{noun} is at most {MAX_VALUE:,} bytes")
    return data


def decode_value(data: Raw, stream: Stream) -> Any:
    """A value that came on a stream, whose tenant pays for its items. Raises `BadInput`."""
    encoded = bytes(data)
    if is_scalar(encoded):
        return unpack(encoded, _ANY)
    stream.charge_for(count_plain(encoded, MAX_ITEMS_READ))
    return from_wire(unpack(encoded, _ANY))
