"""What hosts say to each other about `everywhere` buckets."""

from collections.abc import Iterator
from types import NoneType
from typing import Self

from ringway.store.shard import WHOLE, Replica, ReplicaSet, ShardId, Vector, Write
from ringway.store.shard.records import BucketName
from ringway_overlay.access import HOST
from ringway_overlay.codec import Message
from ringway_overlay.rpc import MAX_MESSAGE, Method

# Bytes of keys and values in a rumour. Most tellings are in vain, so each must be cheap.
MAX_INLINE_WRITE = 1024


class Rumour(Message, frozen=True):
    """A small write itself, or else a bare claim, on which a hearer that is behind pulls."""

    bucket: BucketName
    write: Write | None = None
    claim: Vector = {}  # noqa: RUF012 - msgspec copies it

    @classmethod
    def of(cls, bucket: str, write: Write) -> Self:
        # A time to live would grow by the rumour's age, and a pull tells what is left of it.
        if size_of(write) > MAX_INLINE_WRITE or any(each.ttl is not None for each in write.changes):
            return cls(bucket, claim=write.vector)
        return cls(bucket, write)

    @property
    def vector(self) -> Vector:
        """A replica that covers this knows the rumour."""
        return self.write.vector if self.write else self.claim


class Gossip(Message, frozen=True):
    rumours: list[Rumour]
    have: dict[BucketName, Vector] | None = None  # asks for the hot rumours that these do not cover
    mailed: int | None = None  # a digest of the hosts that all got this, the sender included


class GossipReply(Message, frozen=True):
    needed: list[bool]  # for each rumour: it was news, and is on disk now
    rumours: list[Rumour]
    leaving: bool


class Inquiry(Message, frozen=True):
    """Asks for the entries of the other host's vector that `have` does not cover."""

    bucket: BucketName
    have: Vector


def size_of(write: Write) -> int:
    return sum(len(each.key) + len(each.value or b"") for each in write.changes)


def whole_replicas(replicas: ReplicaSet) -> Iterator[Replica]:
    return (replica for replica in replicas if replica.shard.number == WHOLE and replica.vector)


def whole_shard(bucket: str) -> ShardId:
    return ShardId(bucket, WHOLE)


GOSSIP = Method("store.gossip", Gossip, GossipReply, right=HOST, idempotent=True, limit=MAX_MESSAGE)
INQUIRE = Method("store.inquire", Inquiry, Vector, right=HOST, idempotent=True, limit=MAX_MESSAGE)
MEET = Method("store.meet", NoneType, NoneType, right=HOST, idempotent=True)
