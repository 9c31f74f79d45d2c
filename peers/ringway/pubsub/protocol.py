"""What publishers, subscribers and the directory say to each other.

A feed is a stream that the publisher opens with an `Offer`. The subscriber answers `Accept`;
then batches of items flow one way, and receipts flow back. Either side may end it.
"""

from types import NoneType
from typing import Annotated, Any, Self

from msgspec import Meta

from ringway.content import Selector
from ringway.directory import Side
from ringway_overlay.codec import Message
from ringway_overlay.link import Method, StreamMethod

PUB, SUB = "pub", "sub"

ADVERTISEMENTS = Side("advertisement", right=PUB)
SUBSCRIPTIONS = Side("subscription", right=SUB)

RECEIPT_PERIOD = 1.0
LAST_SEQ = 2**62

Seq = Annotated[int, Meta(ge=0, le=LAST_SEQ)]


class Interest(Message, frozen=True):
    """An advertisement or a subscription, as a lease carries it."""

    pattern: str
    where: str | None = None

    @classmethod
    def of(cls, selector: Selector) -> Self:
        return cls(selector.pattern.text, selector.where)

    def selector(self) -> Selector:
        return Selector.parse(self.pattern, self.where)


class Attach(Message, frozen=True):
    subscription: int
    interest: Interest


class Offer(Message, frozen=True):
    subscription: int


class Accept(Message, frozen=True):
    received: Seq  # from this run of the publisher
    accounted: Seq  # events of that run which it has got, or knows that it missed
    age: Annotated[float, Meta(ge=0)] | None  # for how long the promise has held, if it does yet


class Receipt(Message, frozen=True):
    """Follows each batch, and comes every `RECEIPT_PERIOD` while the subscriber has no room."""

    received: Seq
    stalled: bool = False  # its program has taken nothing since the last one


class Published(Message, frozen=True, tag=0):
    seq: Seq
    subject: str
    attributes: dict[str, Any]
    data: bytes


class Gap(Message, frozen=True, tag=1):
    """Stands for events up to `seq` that the log no longer has."""

    seq: Seq
    count: Seq | None


Batch = list[Published | Gap]


class Farewell(Message, frozen=True):
    """The publisher is leaving, though some events are not acknowledged."""

    subscription: int
    total: Seq | None  # what `Accept.accounted` would have come to, if that is known


ATTACH = Method("attach", Attach, NoneType, right=SUB, idempotent=True, limit=256 << 10)
FEED = StreamMethod("feed", Offer, right=PUB)
FAREWELL = Method("farewell", Farewell, NoneType, right=PUB)
