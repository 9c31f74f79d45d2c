"""What publishers, relays, subscribers and the directory say to each other.

A feed is a stream that a publisher or a relay opens with an `Offer`. The subscriber answers
`Accept`; then batches of items flow one way, and receipts flow back. Either side may end it.

A branch is a stream to a relay. Its batches also say which subscriptions the relay is to serve,
and each report that flows back speaks for all of them.
"""

from types import NoneType
from typing import Annotated, Any, Self

from msgspec import Meta

from ringway.content import Selector
from ringway.directory import LeaseKey, LeaseKind
from ringway_overlay.access import GrantId
from ringway_overlay.codec import Message
from ringway_overlay.errors import Denied
from ringway_overlay.identity import Id
from ringway_overlay.link import Abandoned, Contact, Left, Remote
from ringway_overlay.rpc import Method, Stream, StreamMethod

PUB, SUB = "pub", "sub"

ADVERTISEMENTS = LeaseKind("advertisement", right=PUB)
SUBSCRIPTIONS = LeaseKind("subscription", right=SUB)

RECEIPT_PERIOD = 1.0
LAST_SEQ = 2**62

Seq = Annotated[int, Meta(ge=0, le=LAST_SEQ)]
Seconds = Annotated[float, Meta(ge=0)]


class Interest(Message, frozen=True):
    """An advertisement or a subscription, as a lease carries it."""

    pattern: str
    where: str | None = None

    @classmethod
    def of(cls, selector: Selector) -> Self:
        return cls(selector.pattern.text, selector.where)

    def selector(self) -> Selector:
        return Selector.parse(self.pattern, self.where)


class Origin(Message, frozen=True):
    """One run of one publisher."""

    id: Id
    incarnation: bytes
    name: str  # which a renewal may change

    @property
    def run(self) -> tuple[Id, bytes]:
        return self.id, self.incarnation

    @classmethod
    def of(cls, sender: Remote, claimed: "Origin | None" = None) -> "Origin":
        """Whose events a peer brings. Only a host is believed when it speaks for another."""
        if claimed and not sender.is_host:
            raise Denied("only a host may relay another peer's events")
        return claimed or cls(sender.id, sender.incarnation, sender.chain.name)


class Attach(Message, frozen=True):
    subscription: int
    interest: Interest
    attached_host: Contact | None = None  # a client's host, which may relay for it


class StreamOffer(Message, frozen=True):
    subscription: int
    origin: Origin | None = None  # if it comes from a relay
    pattern: str | None = None  # the subscription's, which a relay has only on a publisher's word


class RelayRequest(Message, frozen=True):
    origin: Origin | None = None  # if it comes from a relay
    tenant: GrantId | None = None  # the same: the publisher's, which pays for all of its tree


class Accept(Message, frozen=True):
    received: Seq  # from this run of the publisher
    accounted: Seq  # events of that run which it has got, or knows that it missed
    age: Seconds | None  # for how long the promise has held, if it does yet
    full: bool = False
    entering: Seconds = 0.0  # how much earlier `subscribe` was called


class Receipt(Message, frozen=True):
    """Follows each batch, and comes every `RECEIPT_PERIOD` while the subscriber has no room."""

    received: Seq
    full: bool = False  # it has no room for the next batch
    stalled: bool = False  # and its program has taken nothing since the last receipt


class Published(Message, frozen=True, gc=False, tag=0):
    seq: Seq
    subject: str
    attributes: dict[str, Any]
    data: bytes


class Gap(Message, frozen=True, tag=1):
    """Stands for events up to `seq` that the log no longer has."""

    seq: Seq
    count: Seq | None


class Join(Message, frozen=True, tag=2):
    """A `Recipient` for a relay to serve. It comes ahead of every event that the member is owed."""

    subscriber: Contact
    number: int
    interest: Interest
    after: Seq
    quiet: Seconds | None  # since `Recipient.last_unsent`, unless it is confirmed
    host: Contact | None


class Leave(Message, frozen=True, tag=3):
    """A member that the relay need serve no longer."""

    key: LeaseKey


class SetHost(Message, frozen=True, tag=4):
    """A change of `Recipient.host`."""

    key: LeaseKey
    host: Contact | None


Batch = list[Published | Gap]
RelayBatch = list[Published | Gap | Join | Leave | SetHost]


class Release(Message, frozen=True):
    """A member that a relay gives back, as it is out of reach or too slow."""

    key: LeaseKey
    after: Seq
    idle: Seconds
    held_others: Seconds


class Report(Message, frozen=True):
    """Comes when it has news, and every `RECEIPT_PERIOD` while any event is unacknowledged."""

    received: Seq  # by every member that has not been released
    full: bool  # the member that is furthest behind is waiting for its program
    delivered: Seq  # since the last report, as are the rest
    reached: Seq
    confirmed: list[LeaseKey]
    ended: list[LeaseKey]
    released: list[Release]


class Taken(Message, frozen=True):
    """Answered once the subscriber's program has taken the caller's events up to `seq`."""

    subscription: int
    seq: Seq


class Farewell(Message, frozen=True):
    """The publisher is leaving, though some events are not acknowledged."""

    subscription: int
    total: Seq | None  # what `Accept.accounted` would have come to, if that is known


ATTACH = Method("attach", Attach, NoneType, right=SUB, idempotent=True, limit=256 << 10)
FEED = StreamMethod("feed", StreamOffer, right=PUB, sent=(Batch,), returned=(Accept, Receipt))
BRANCH = StreamMethod("branch", RelayRequest, right=PUB, sent=(RelayBatch,), returned=(Report,))
TAKEN = Method("taken", Taken, NoneType, right=PUB, idempotent=True)
FAREWELL = Method("farewell", Farewell, NoneType, right=PUB, vital=True)


def publisher_has_gone(stream: Stream, origin: Origin) -> bool:
    """Whether a stream ended because its publisher is done. A relay's going says nothing."""
    return stream.remote.id == origin.id and isinstance(stream.error, Abandoned | Left)
