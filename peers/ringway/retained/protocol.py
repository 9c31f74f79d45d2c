"""What peers ask of hosts about retained events. Every request is safe to repeat."""

from typing import Annotated

from msgspec import Meta

from ringway.placement import Redirect
from ringway.pubsub import PUB, SUB
from ringway.pubsub.protocol import Interest, Origin, Seq
from ringway.pubsub.validation import MAX_EVENTS
from ringway.store.names import RETAINED, shard_of
from ringway.store.protocol import request
from ringway.store.shard import ShardId
from ringway.store.shard.records import SHARDS, Key
from ringway_overlay.access import MEMBER
from ringway_overlay.codec import Message
from ringway_overlay.identity import Id
from ringway_overlay.rpc import MAX_MESSAGE, Method

FORMAT = 1

Number = Annotated[int, Meta(ge=0, lt=SHARDS)]


class RetainedMark(Message, frozen=True):
    """The last event that one run of a publisher retained on a subject."""

    publisher: Id
    incarnation: bytes
    seq: Seq

    @property
    def run(self) -> tuple[Id, bytes]:
        return self.publisher, self.incarnation


class Retained(Message, frozen=True):
    """As it is stored, under its subject."""

    format: int  # a later one may append fields, which this version ignores
    origin: Origin
    item: bytes  # a `Published`
    marks: list[
        RetainedMark
    ]  # its own, and then those of the last few publishers whose events it replaced


class Keep(Message, frozen=True):
    shard: Number
    items: Annotated[list[bytes], Meta(min_length=1, max_length=MAX_EVENTS)]


class Kept(Message, frozen=True, tag=True):
    pass


class Written(Message, frozen=True, tag=True):
    shards: list[Number]


class SearchRetained(Message, frozen=True):
    shard: Number
    interest: Interest
    start: Key = ""


class RetainedPage(Message, frozen=True, tag="Page"):
    events: list[Retained]
    next: str | None  # the subject to go on from, if there may be more


class Cleared(Message, frozen=True, tag=True):
    count: int
    next: str | None


def shard_for(subject: str) -> ShardId:
    """By its first token, so that most patterns are answered from one shard."""
    return ShardId(RETAINED, shard_of(subject.partition(".")[0]))


KEEP = request("retained.keep", Keep, Kept, PUB, limit=MAX_MESSAGE)
READ = request("retained.read", SearchRetained, RetainedPage, SUB)
CLEAR = request("retained.clear", SearchRetained, Cleared, PUB)
SHARDS_WRITTEN: Method[None, Written | Redirect]
SHARDS_WRITTEN = request("retained.shards", type(None), Written, MEMBER)
