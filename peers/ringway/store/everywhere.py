"""Reading and writing an `everywhere` bucket: locally, once the session's writes have arrived."""

import contextlib
from collections.abc import Awaitable, Callable

import trio

from ringway.store.handlers import behind, redirecting
from ringway.store.protocol import Put, ShardTarget
from ringway.store.quorum import Seen
from ringway.store.shard import Replica, ReplicaSet, Vector, Write, covers, needed_by
from ringway.store.shard.rows import Rows
from ringway_overlay.errors import Unavailable

_CATCH_UP_TIMEOUT = 2.0  # for a session's earlier writes to arrive, before the caller is redirected
_PULL_INTERVAL = 0.1  # between attempts to fetch those writes


class EverywhereAccess:
    """The `ReplicaAccess` of a bucket of which this peer has a whole copy."""

    def __init__(self, replicas: ReplicaSet, pull: Callable[[Replica], Awaitable[None]]) -> None:
        """`pull` brings a replica up to date with some other peer."""
        self.on_write: list[Callable[[Replica, Write], None]] = []
        self._replicas = replicas
        self._pull = pull

    async def read(
        self, target: ShardTarget, look: Callable[[Rows], Seen], *, to_write: bool = False
    ) -> tuple[Seen | None, int]:
        with redirecting():
            replica = await self.caught_up(target, target.goal())
            return await replica.run(look), 0

    async def write(self, put: Put) -> Vector:
        with redirecting():
            replica = await self.caught_up(put.target, needed_by(put.changes, put.target.goal()))
            write = await replica.write(put.changes)
        for callback in self.on_write:
            callback(replica, write)
        return write.vector

    async def caught_up(self, target: ShardTarget, needs: Vector) -> Replica:
        replica = await self._replicas.open(target.shard)
        deadline = trio.current_time() + _CATCH_UP_TIMEOUT
        while not covers(replica.vector, needs):
            if trio.current_time() > deadline:
                raise behind(target.shard)
            with contextlib.suppress(Unavailable):
                await self._pull(replica)
            if not covers(replica.vector, needs):
                await self._replicas.changed.wait_at_most(_PULL_INTERVAL)
        return replica
