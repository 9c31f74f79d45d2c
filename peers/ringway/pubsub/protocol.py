"""What publishers, subscribers and the directory say to each other.

A feed is a stream that the publisher opens with an `Offer`. The subscriber answers `Accept`;
then batches of items flow one way, and the seq of the last item received flows back.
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

Seq = Annotated[int, Meta(ge=0, le=2**62)]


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
    age: Annotated[float, Meta(ge=0)]  # for how long the subscription's promise has held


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
    """The publisher is leaving, though it still owes `count` events after `acknowledged`."""

    subscription: int
    acknowledged: Seq
    count: Seq | None


ATTACH = Method("attach", Attach, NoneType, right=SUB, idempotent=True, limit=256 << 10)
FEED = StreamMethod("feed", Offer, right=PUB)
FAREWELL = Method("farewell", Farewell, NoneType, right=PUB)
