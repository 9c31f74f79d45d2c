"""What hosts say to each other about shards."""

from enum import IntEnum
from types import NoneType

from ringway.placement import ShardView
from ringway.store.protocol import CopyCount, Done, Got, Put, request
from ringway.store.shard import Dot, ShardId, Vector, Write
from ringway.store.shard.records import Key
from ringway.store.shard.transfer import Pull, Pulled
from ringway_overlay.access import HOST
from ringway_overlay.codec import Message
from ringway_overlay.rpc import MAX_MESSAGE, Method


class Sync(Message, frozen=True):
    """Asks a holder to take any write, pull until it covers `needs`, and give its vector."""

    shard: ShardId
    view: int
    needs: Vector
    write: Write | None = None


class SyncReply(Message, frozen=True):
    in_view: bool
    vector: Vector


class FastRead(Message, frozen=True):
    """Asks a holder for its view and vector, and for the key if there is one. It asks no other."""

    shard: ShardId
    copies: CopyCount  # a host that is no holder names so many likelier hosts
    key: Key | None = None
    values: bool = False


class FastReadReply(Message, frozen=True, tag="Glimpse"):
    view: int  # in which it is settled
    size: CopyCount  # of that view
    vector: Vector
    got: Got | None = None


class FastWrite(Message, frozen=True):
    """A write that is safe to send again, for as long as the holder has this `dedup_id`."""

    dedup_id: bytes
    serial: int
    put: Put


class Purpose(IntEnum):
    """How far to go for a shard of which no copy is found."""

    REPAIR = 0  # not at all
    WRITE = 1  # start it afresh, as incomplete if it was ever written
    RECOVER = 2  # start it afresh, and give up what it held


class ChangeView(Message, frozen=True):
    """Asks a host to lead a view change, if the shard needs one."""

    shard: ShardId
    purpose: Purpose


class ViewChanged(Message, frozen=True, tag="Mustered"):
    view: ShardView | None  # None if the shard was never written


class PrepareView(Message, frozen=True):
    """Asks for a replica's status, after any copying or sealing that is asked for."""

    shard: ShardId
    hold: Vector | None = None  # have a replica, and pull from me until it covers this
    seal: int | None = None  # acknowledge nothing more until the view with this id


class ReplicaStatus(Message, frozen=True):
    vector: Vector | None  # None if it has no replica
    view: ShardView | None
    settled: bool
    marked: bool  # it knows that the shard was written
    leaving: bool
    superseded: bool = False  # it left in good order, and its copy is as of then

    @property
    def complete(self) -> bool:
        return self.view is not None and not (self.view.incomplete or self.superseded)


class InstallView(Message, frozen=True):
    """A member enters the view once it covers the vector. Any other host drops its replica."""

    shard: ShardId
    view: ShardView
    vector: Vector


class SyncScope(IntEnum):
    BULLETINS = 0
    EVERYWHERE = 1  # the bulletins too
    SHARED = 2  # the shards in whose view both hosts are


class TtlSample(Message, frozen=True):
    shard: ShardId
    dot: Dot


class Compare(Message, frozen=True):
    scope: SyncScope
    digest: bytes


class Compared(Message, frozen=True):
    caught_up: bool  # on this scope, since the host started
    summaries: dict[str, bytes] | None = None  # by bucket, unless the digests are equal


FAST_READ = request("store.glance", FastRead, FastReadReply, HOST, repeatable=True)
FAST_WRITE = request("store.dispatch", FastWrite, Done, HOST, repeatable=True)
SYNC = Method(
    "store.sync", Sync, SyncReply, right=HOST, idempotent=True, repeatable=True, limit=MAX_MESSAGE
)
PULL = Method("store.pull", Pull, Pulled, right=HOST, idempotent=True, limit=MAX_MESSAGE)
COMPARE = Method("store.compare", Compare, Compared, right=HOST, idempotent=True, repeatable=True)
TIME_LEFT = Method("store.time", list[TtlSample], list[float | None], right=HOST, idempotent=True)
WALL_TIME = Method("store.clock", NoneType, float, right=HOST, idempotent=True)
HAND_OFF = Method("store.bequeath", NoneType, NoneType, right=HOST, idempotent=True)
CHANGE_VIEW = request("store.muster", ChangeView, ViewChanged, HOST)
PREPARE = Method(
    "store.prepare", PrepareView, ReplicaStatus, right=HOST, idempotent=True, limit=1 << 20
)
INSTALL = Method("store.install", InstallView, bool, right=HOST, idempotent=True, limit=1 << 20)
