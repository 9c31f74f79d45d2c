"""All the replicas that one peer has."""

import contextlib
from collections.abc import Iterator
from sqlite3 import Connection
from typing import NoReturn

import trio

from ringway.placement import View
from ringway.store.shard import rows, schema
from ringway.store.shard.clock import Clock
from ringway.store.shard.records import ShardId
from ringway.store.shard.replica import Replica, Storage
from ringway.store.shard.vectors import WRITER_SIZE, Vector, covers
from ringway_overlay import codec
from ringway_overlay.errors import BadInput
from ringway_overlay.world import DiskFailure, World

RETENTION = 3600.0  # of a death certificate. A shorter one costs more sweeps, but revives nothing

_REAP_AT_ONCE = 1000


class Shelf:
    def __init__(self, world: World) -> None:
        self.clock = Clock(world)
        self.notes: dict[str, float] = {}  # as they were at the start
        self.storage = Storage(world.database, self.clock.now)
        self.changed = self.storage.changed
        self.in_use = trio.Event()  # until then, the store costs a peer nothing
        self._world = world
        self._replicas: dict[ShardId, Replica] = {}
        self._prepared = False
        # New at each start, so that a wiped or restored disk never repeats a dot.
        self._writer = self.new_name()
        self._dropped: set[ShardId] = set()

    def __iter__(self) -> Iterator[Replica]:
        return iter(list(self._replicas.values()))

    def get(self, shard: ShardId) -> Replica | None:
        return self._replicas.get(shard)

    def new_name(self) -> bytes:
        """Which no other peer has had, nor this one before it restarted."""
        return self._world.secret(WRITER_SIZE)

    async def load(self) -> None:
        database = self.storage.database
        if not database.exists:
            return
        try:
            for row, shard, view, vector in await database.run(_read_shards):
                replica = self._add(shard, row)
                replica.view, replica.vector = view, vector
            self.notes = await database.run(lambda db: dict(db.execute("SELECT * FROM notes")))
        except (DiskFailure, BadInput) as error:
            reason = str(error).removeprefix(f"{database.name}: ")
            refusal = BadInput(f"cannot open {database.name}, and left it as it is: {reason}")
            refusal.add_note("To start empty and copy from other hosts, move it and its -wal away.")
            raise refusal from None
        self.clock.resume(self.notes)
        self._prepared = True

    async def open(self, shard: ShardId) -> Replica:
        """Our replica of a shard: an empty one, if we have none."""

        def create(db: Connection) -> int:
            if not self._prepared:
                schema.prepare(db)
            db.execute("INSERT OR IGNORE INTO shards (bucket, number) VALUES (?, ?)", shard)
            query = "SELECT id FROM shards WHERE bucket = ? AND number = ?"
            return int(db.execute(query, shard).fetchone()[0])

        if replica := self.get(shard):
            return replica
        row = await self.storage.database.run(create)
        self._prepared = True
        return self.get(shard) or self._add(shard, row)

    async def drop(self, replica: Replica, safe_elsewhere: Vector) -> None:
        """Let go of a replica, unless it has, or is about to have, more than that."""

        def delete(db: Connection) -> None:
            db.execute("DELETE FROM versions WHERE shard = ?", [replica.row])
            db.execute("DELETE FROM writers WHERE shard = ?", [replica.row])
            db.execute("DELETE FROM shards WHERE id = ?", [replica.row])

        if replica.busy or replica.dropped or not covers(safe_elsewhere, replica.vector):
            return
        replica.dropped, replica.settled = True, False
        try:
            await self.storage.database.run(delete)
        except BaseException:
            replica.dropped = False
            raise
        del self._replicas[replica.shard]
        self._dropped.add(replica.shard)
        self.changed.notify()

    async def keep_reaping(self) -> NoReturn:
        storage = self.storage
        while True:
            await trio.sleep(RETENTION / 10)
            with contextlib.suppress(DiskFailure):
                while await storage.database.run(
                    lambda db: rows.reap(db, storage.now() - RETENTION, _REAP_AT_ONCE)
                ):
                    pass

    def _add(self, shard: ShardId, row: int) -> Replica:
        # A copy that comes back may lack our last writes to it, whose dots must not be used again.
        writer = self.new_name() if shard in self._dropped else self._writer
        replica = self._replicas[shard] = Replica(self.storage, shard, row, writer)
        self.in_use.set()
        return replica


def _read_shards(db: Connection) -> list[tuple[int, ShardId, View | None, Vector]]:
    schema.prepare(db)
    shards = db.execute("SELECT id, bucket, number, view FROM shards").fetchall()
    return [
        (id, ShardId(*shard), view and codec.decode(view, View), rows.Rows(db, id, 0).vector())
        for id, *shard, view in shards
    ]
