"""What publishers and readers ask of hosts. Every request is safe to repeat."""

from enum import IntEnum
from types import NoneType
from typing import Annotated, Any

from msgspec import Meta

from ringway.mailbox.definition import LONGEST, Address, Limits, Name, Ref
from ringway.placement import Redirect
from ringway.pubsub import PUB
from ringway.pubsub.protocol import Interest, Seq
from ringway.pubsub.validation import MAX_EVENTS
from ringway.store.protocol import request
from ringway.store.shard import Vector
from ringway_overlay.access import HOST
from ringway_overlay.codec import Message
from ringway_overlay.identity import Id
from ringway_overlay.rpc import MAX_MESSAGE, Method

MAILBOX = "mailbox"

# Seconds for which a publisher may route events by a host's list of mailboxes. Creating a mailbox
# takes as long, so no event that is published afterwards is routed by an earlier list.
LISTING_TTL = 1.0

LONG_POLL_TIMEOUT = 4.0  # seconds for which a primary keeps a call waiting for events, or for room
LONGEST_AHEAD = 1.0  # that a reader keeps events which its program has yet to ask for

MAX_VERDICTS = 4096
MAX_STEWARDS = 8  # that a reader remembers

QUEUE, DEAD = LANES = "qd"

# Its lane, and then in hex its position, a random tag, and how many events it has. A dead letter is
# a parcel by itself, with the position and tag of the one that it came from, and its index.
ParcelKey = Annotated[str, Meta(pattern=r"\A[qd][0-9a-f]{23}\Z")]
Place = tuple[ParcelKey, Annotated[int, Meta(ge=0, lt=MAX_EVENTS)]]  # of an event
Lane = Annotated[str, Meta(pattern=r"\A[qd]\Z")]


class MailboxDone(Message, frozen=True, tag="Done"):
    pass


class Gone(Message, frozen=True, tag=True):
    """There is no such mailbox."""


class Define(Message, frozen=True):
    name: Name
    interest: Interest
    limits: Annotated[dict[str, int | float], Meta(max_length=64)]  # those that are given


class Names(Message, frozen=True, tag=True):
    names: list[str]


class Status(Message, frozen=True, tag=True):
    address: Address
    limits: Limits
    creator: str
    suspended: str | None
    backlog: int
    in_flight: int
    dead: int
    expired: int
    size: int
    oldest: float | None


class Enquiry(Message, frozen=True):
    digest: Annotated[bytes, Meta(max_length=16)]  # of the list that the caller has
    last_resort: bool = False  # a host is to answer even if it has lost contact with all the others


class Addresses(Message, frozen=True, tag=True):
    digest: bytes
    addresses: list[Address] | None  # None if the caller has that digest


class Deposit(Message, frozen=True):
    mailbox: Ref
    items: Annotated[list[bytes], Meta(min_length=1, max_length=MAX_EVENTS)]  # each a `Published`
    after: Vector  # a primary that lacks this lacks the publisher's earlier events
    previous: Seq = 0  # the last of those


class Stored(Message, frozen=True, tag=True):
    through: Seq
    vector: Vector


class Full(Message, frozen=True, tag=True):
    reason: str


class Opened(Message, frozen=True, tag=True):
    mailbox: Ref
    primary: Id


class FetchTurn(Message, frozen=True):
    """A reader numbers its fetches. What a primary lent after the last that it got goes back.

    Two primaries may both answer one fetch, so it says which it had from each.
    """

    mailbox: Ref
    reader: Seq
    received: Annotated[dict[Id, Seq], Meta(max_length=MAX_STEWARDS)]


class Fetch(Message, frozen=True):
    turn: FetchTurn
    number: Seq
    lane: Lane
    most: Annotated[int, Meta(ge=1, le=MAX_EVENTS)]
    is_ahead: bool = False  # the program has asked for only one of them


class Lent(Message, frozen=True):
    """Some events of one parcel."""

    parcel: ParcelKey
    publisher: Id
    sender: str
    events: list[tuple[int, int, bytes]]  # each one's index, count of deliveries, and item


class Fetched(Message, frozen=True, tag=True):
    primary: Id
    parcels: list[Lent]
    ahead: float  # for so long they may be kept from the program, beyond its time to acknowledge


class VerdictKind(IntEnum):
    ACK = 0
    UNSEEN = 1  # it goes back, and this delivery does not count
    RETRY = 2
    EXTEND = 3


class LetterVerdict(Message, frozen=True):
    place: Place
    kind: VerdictKind
    delay: Annotated[float, Meta(ge=0, le=LONGEST)] = 0.0


class Settle(Message, frozen=True):
    turn: FetchTurn
    verdicts: Annotated[list[LetterVerdict], Meta(max_length=MAX_VERDICTS)]
    leaving: bool  # all else that it has goes back


def lane_of(key: str) -> str:
    return key[0]


def _request(name: str, kind: Any, reply: Any, right: str = MAILBOX, **options: Any) -> Any:
    return request(f"mailbox.{name}", kind, reply, right, **options)


DEFINE: Method[Define, MailboxDone | Redirect] = _request("define", Define, MailboxDone)
REMOVE: Method[str, MailboxDone | Gone | Redirect] = _request("remove", Name, MailboxDone | Gone)
NAMES: Method[None, Names | Redirect] = _request("names", NoneType, Names)
STATUS: Method[str, Status | Gone | Redirect] = _request("status", Name, Status | Gone)

ADDRESSES: Method[Enquiry, Addresses | Redirect]
ADDRESSES = _request("addresses", Enquiry, Addresses, PUB, limit=64, vital=True)
DEPOSIT: Method[Deposit, Stored | Full | Gone | Redirect]
DEPOSIT = _request("deposit", Deposit, Stored | Full | Gone, PUB, limit=MAX_MESSAGE)

OPEN: Method[str, Opened | Gone | Redirect] = _request("open", Name, Opened | Gone)
FETCH: Method[Fetch, Fetched | Gone | Redirect] = _request("fetch", Fetch, Fetched | Gone)
SETTLE: Method[Settle, MailboxDone | Gone | Redirect] = _request(
    "settle", Settle, MailboxDone | Gone
)

# A primary asks whether a reader is still there. One that is leaving answers once it has left.
PRESENT = Method("mailbox.present", Seq, bool, right=HOST, idempotent=True)
