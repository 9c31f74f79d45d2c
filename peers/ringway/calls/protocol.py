"""What callers and servers say to each other. One stream is one attempt at one server.

    caller   Reserve                       StartCall, the request                       closes
    server            [Queued]  Reserved                          Working...  an outcome

Nothing runs before `StartCall`, and nothing at all in an attempt that is `Declined`.
"""

from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta

from ringway.directory import SearchableKind
from ringway.values import to_wire
from ringway_overlay import codec
from ringway_overlay.codec import Message
from ringway_overlay.errors import TooLarge
from ringway_overlay.rpc import StreamMethod

SERVE, CALL = "serve", "call"

SERVERS = SearchableKind("server", right=SERVE, search_right=CALL)  # content: the encoded name

HEARTBEAT_INTERVAL = 1.0  # between a server's `Working` messages
MAX_CONCURRENCY = 100_000  # calls that one service runs at once
MAX_TYPE_NAME, MAX_ERROR = 256, 4096  # characters of a handler's exception
MAX_CONTROL_SIZE = 32 << 10  # bytes of any message but a request or a reply
MAX_VALUE = 16 << 20  # bytes of a request or a reply, which is encoded unless it is bytes or text
MAX_ITEMS = 500_000  # in a request or a reply; fewer than a link takes in a client's message
_ENCODING_OVERHEAD = 5  # bytes that CBOR adds to bytes or text

Count = Annotated[int, Meta(ge=0, le=MAX_CONCURRENCY)]


class Reserve(Message, frozen=True):
    """Opens the stream, and asks for a slot."""

    name: str
    service: int  # the number of the service's lease
    resume: int | None = None  # the number of a call whose link was reset: only `Progress` follows


class StartCall(Message, frozen=True):
    """The request follows."""

    number: int  # chosen by the caller, which names it to resume the call
    timeout: Annotated[float, Meta(ge=0)] | None = None


class Queued(Message, frozen=True, tag=0):
    """All slots are taken. `Reserved` follows once one is free."""


class Reserved(Message, frozen=True, tag=1):
    """A slot is kept for the caller."""

    running: Count
    expected: Count  # other callers for which a slot is kept
    concurrency: Annotated[int, Meta(ge=1, le=MAX_CONCURRENCY)]
    idempotent: bool = False
    verbatim: bool = False


class Declined(Message, frozen=True, tag=2):
    """The service has ended, or after `Reserved`, the request did not come in time."""


class Working(Message, frozen=True, tag=3):
    """Comes every `HEARTBEAT_INTERVAL` while the handler runs."""


class Returned(Message, frozen=True, tag=4):
    """The reply follows."""


class Raised(Message, frozen=True, tag=5):
    type_name: Annotated[str, Meta(max_length=MAX_TYPE_NAME)]
    message: Annotated[str, Meta(max_length=MAX_ERROR)]


class Expired(Message, frozen=True, tag=6):
    """The handler was cancelled at the caller's deadline."""


Admission: Any = Queued | Reserved | Declined
Progress: Any = Declined | Working | Returned | Raised | Expired
Value: Any = Any  # a request or a reply

CALL_STREAM = StreamMethod(
    "call",
    Reserve,
    right=CALL,
    limit=2048,
    sent=(StartCall, Value),
    returned=(Admission, Progress, Value),
)


@dataclass(frozen=True)
class TypedInput:
    """A request that a person typed: `data` for a `verbatim` service, and `value` for others."""

    data: bytes
    value: object


def encode_value(value: object, noun: str) -> bytes:
    data = codec.encode(to_wire(value, f"the {noun}", MAX_ITEMS))
    if len(data) > MAX_VALUE + _ENCODING_OVERHEAD:
        raise TooLarge(f"a {noun} is at most {MAX_VALUE:,} bytes")
    return data
