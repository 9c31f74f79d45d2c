"""What a machine's disk holds, read from its tables whether its peer is up or not; and who
holds a shard.
"""

from typing import Any, NamedTuple

from ringway import Peer
from ringway.inspection import Internals
from ringway.store.hosting import AGEING
from ringway.store.names import shard_of
from ringway.store.protocol import Settings
from ringway.store.shard import WHOLE, Dot, ShardId, Vector
from ringway.testing import Swarm
from ringway.testing.history import Write
from ringway_overlay.world.simulated import Machine

COPIES = Settings().replicas or 1  # of a shard; the experiments keep to the default

_OF_SHARD = "JOIN shards ON shard = id WHERE bucket = ? AND number = ?"


class Row(NamedTuple):
    key: str
    value: bytes | None  # None in a death certificate
    expires: bool  # a value does, unless its ttl is only there to tell its age


class Copy(NamedTuple):
    rows: dict[Dot, Row]
    vector: Vector
    reaped: Vector

    def has_seen(self, dot: Dot) -> bool:
        return self.vector.get(dot[0], 0) >= dot[1]


def shard_for(write: Write) -> ShardId:
    return ShardId(write.bucket, WHOLE if write.everywhere else shard_of(write.key))


def holders_of(swarm: Swarm, shard: ShardId) -> list[Peer]:
    return [host for host in swarm.peers if rank_of(host, shard) is not None]


def rank_of(host: Peer, shard: ShardId) -> int | None:
    """Its place in the shard's view, as it knows that."""
    service = Internals(host).store.service
    replica = service.site.shelf.get(shard) if service else None
    members = list(replica.view.members) if replica and replica.view else []
    return members.index(host.id) if host.id in members else None


def shards_on(machine: Machine) -> list[ShardId]:
    return [ShardId(*row) for row in _select(machine, "bucket, number FROM shards")]


def has_abandoned_download(swarm: Swarm, client: Peer) -> bool:
    """It crashed before its copy was first complete, and has not used that bucket since."""
    unfinished = _select(swarm.site(client), "bucket, number FROM shards WHERE view IS NULL")
    return any(not Internals(client).store.copy_of(ShardId(*row)) for row in unfinished)


def copy_on(machine: Machine, shard: ShardId) -> Copy:
    """Empty, if it has none."""
    columns = f"writer, counter, key, value, value NOT NULL AND ifnull(dies < {AGEING}, 0)"
    rows = _select(machine, f"{columns} FROM versions {_OF_SHARD}", *shard)
    writers = _select(machine, f"writer, counter, reaped FROM writers {_OF_SHARD}", *shard)
    return Copy(
        {(writer, counter): Row(*row) for writer, counter, *row in rows},
        {writer: counter for writer, counter, _ in writers},
        {writer: reaped for writer, _, reaped in writers if reaped},
    )


def _select(machine: Machine, query: str, *arguments: object) -> list[Any]:
    db = machine.disk.memory.connection
    if not db or not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'shards'").fetchall():
        return []
    return db.execute(f"SELECT {query}", arguments).fetchall()
