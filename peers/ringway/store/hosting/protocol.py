"""What hosts say to each other about shards."""

from enum import IntEnum
from types import NoneType

from ringway.placement import View
from ringway.store.protocol import Copies, Done, Got, Put, request
from ringway.store.shard import Dot, ShardId, Vector, Write
from ringway.store.shard.copying import Pull, Pulled
from ringway.store.shard.records import Key
from ringway_overlay.access import HOST
from ringway_overlay.codec import Message
from ringway_overlay.link import MAX_MESSAGE, Method


class Sync(Message, frozen=True):
    """Take this write, if any, pull from me until you cover `needs`, and say where you stand."""

    shard: ShardId
    view: int
    needs: Vector
    write: Write | None = None


class Position(Message, frozen=True):
    in_view: bool
    vector: Vector


class Glance(Message, frozen=True):
    """Say where you stand and, if there is a key, what you have under it. Ask nobody else."""

    shard: ShardId
    copies: Copies  # so many likelier hosts are wanted from one that is no holder
    key: Key | None = None
    values: bool = False


class Glimpse(Message, frozen=True, tag=True):
    view: int  # in which it is settled
    size: Copies  # of that view
    vector: Vector
    got: Got | None = None


class Dispatch(Message, frozen=True):
    """A write that may be sent again, while the holder has the same memory of earlier ones."""

    memory: bytes
    serial: int
    put: Put


class Aim(IntEnum):
    """How far to go for a shard of which no copy is found."""

    MEND = 0  # not at all
    WRITE = 1  # start it afresh, and blind if it was ever written
    RECOVER = 2  # start it afresh, and give up what it held


class Muster(Message, frozen=True):
    shard: ShardId
    aim: Aim


class Mustered(Message, frozen=True, tag=True):
    view: View | None  # None if the shard was never written


class Prepare(Message, frozen=True):
    shard: ShardId
    hold: Vector | None = None  # have a replica, and pull from me until it covers this
    seal: int | None = None  # acknowledge nothing more until the view with this id


class Standing(Message, frozen=True):
    vector: Vector | None  # None if it has no replica
    view: View | None
    settled: bool
    marked: bool  # it knows that the shard was written
    leaving: bool
    superseded: bool = False  # it left in good order, and its copy is as of then

    @property
    def complete(self) -> bool:
        return self.view is not None and not (self.view.blind or self.superseded)


class Install(Message, frozen=True):
    """A member enters the view once it covers the vector. Any other lets go of its replica."""

    shard: ShardId
    view: View
    vector: Vector


class Scope(IntEnum):
    BULLETINS = 0
    EVERYWHERE = 1  # the bulletins too
    SHARED = 2  # the shards in whose view both hosts are


class Sample(Message, frozen=True):
    shard: ShardId
    dot: Dot


class Compare(Message, frozen=True):
    scope: Scope
    digest: bytes


class Compared(Message, frozen=True):
    informed: bool  # it has caught up on this scope since it started
    summaries: dict[str, bytes] | None = None  # by bucket, unless the digests are equal


GLANCE = request("store.glance", Glance, Glimpse, HOST, repeatable=True)
DISPATCH = request("store.dispatch", Dispatch, Done, HOST, repeatable=True)
SYNC = Method(
    "store.sync", Sync, Position, right=HOST, idempotent=True, repeatable=True, limit=MAX_MESSAGE
)
PULL = Method("store.pull", Pull, Pulled, right=HOST, idempotent=True, limit=MAX_MESSAGE)
COMPARE = Method("store.compare", Compare, Compared, right=HOST, idempotent=True, repeatable=True)
TIME_LEFT = Method("store.time", list[Sample], list[float | None], right=HOST, idempotent=True)
BEQUEATH = Method("store.bequeath", NoneType, NoneType, right=HOST, idempotent=True)
MUSTER = request("store.muster", Muster, Mustered, HOST)
PREPARE = Method("store.prepare", Prepare, Standing, right=HOST, idempotent=True, limit=1 << 20)
INSTALL = Method("store.install", Install, bool, right=HOST, idempotent=True, limit=1 << 20)
