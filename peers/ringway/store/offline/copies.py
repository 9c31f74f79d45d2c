"""A client's offline copies, as its own program reads and writes them."""

from typing import Any, NoReturn

from ringway.placement import Redirect
from ringway.service import PeerContext
from ringway.store import rights
from ringway.store.everywhere import EverywhereAccess
from ringway.store.handlers import Redirected, ReplicaAccess, RequestHandlers
from ringway.store.host_client import HostClient
from ringway.store.offline.sync import OfflineSync, is_complete
from ringway.store.protocol import DOWNLOAD, MAX_WRITERS, PEEK, PUT, READ, UPLOAD, WRITE
from ringway.store.shard import WHOLE, Copier, Replica, ReplicaSet, ShardId, Vector, covers
from ringway_overlay.access import Chain
from ringway_overlay.rpc import Method
from ringway_overlay.rpc.methods import Reply, Request
from ringway_overlay.tasks import Signal, open_background, open_nursery

# Past this many writers a copy sends its writes to a host, which leaves room for offline clients.
_MAX_WRITERS_FOR_LOCAL_WRITES = MAX_WRITERS * 4 // 5


class OfflineCopy:
    """The copy of one bucket. It answers requests with the same handlers as a host does."""

    def __init__(self, replicas: ReplicaSet, replica: Replica, sync: OfflineSync) -> None:
        self.sync = sync
        self._replicas = replicas
        self._replica = replica
        self._access = EverywhereAccess(replicas, _pull_nothing)
        self._access.on_write.append(lambda _, write: sync.note_write(write.vector))
        self._handlers = RequestHandlers(self._access_to).handlers

    def can_answer(self, method: Method[Any, Any]) -> bool:
        may_write = self.sync.uploads and len(self._replica.vector) < _MAX_WRITERS_FOR_LOCAL_WRITES
        return is_complete(self._replica) and (may_write or method not in (PEEK, PUT))

    async def answer(
        self, method: Method[Request, Reply | Redirect], request: Request
    ) -> Reply | Redirect:
        try:
            reply: Reply = await self._handlers[method](request)
        except Redirected as redirect:
            return redirect.answer
        return reply

    async def wait_for_news(self, since: Vector) -> None:
        while covers(since, self._replica.vector):
            await self._replicas.changed.wait()

    async def _access_to(self, _: ShardId) -> ReplicaAccess:
        return self._access


async def _pull_nothing(_: Replica) -> None:
    """A copy has nothing to ask for: `OfflineSync` brings all that the host has."""


class OfflineCopies:
    """All the copies of one client, each with the task that keeps it in step."""

    def __init__(self, context: PeerContext, hosts: HostClient, replicas: ReplicaSet) -> None:
        self._context = context
        self._hosts = hosts
        self._replicas = replicas
        self._copier = Copier(replicas, lambda host, pull: context.rpc.call(host, DOWNLOAD, pull))
        self._copies: dict[ShardId, OfflineCopy] = {}
        self._failures = Signal()  # of any copy to reach a host
        context.rpc.serve(UPLOAD, lambda _, pull: self._copier.serve(pull))
        for replica in replicas:
            if _is_usable(replica, context.trust.chain):
                self._add(replica, in_touch=bool(context.router.known_hosts()))
        context.trust.on_renewal.append(self._renew)

    def get(self, shard: ShardId) -> OfflineCopy | None:
        return self._copies.get(shard)

    async def use(self, bucket: str) -> None:
        """Keep a copy of an `everywhere` bucket from now on, if we may read all of it."""
        shard = ShardId(bucket, WHOLE)
        if shard not in self._copies and self._may(READ, shard):
            replica = await self._replicas.open(shard)
            self._context.require_open()
            if shard not in self._copies:
                self._add(replica, in_touch=True)
        if copy := self.get(shard):
            await copy.sync.wait_until_fresh()

    async def finish(self) -> None:
        async with open_nursery() as nursery:
            for copy in self._copies.values():
                nursery.start_soon(copy.sync.finish)

    def _add(self, replica: Replica, *, in_touch: bool) -> None:
        if not self._copies:
            self._context.start(self._keep_reaping)
            self._context.start(self._replicas.clock.keep_saved)
        sync = OfflineSync(
            self._context,
            self._hosts,
            self._replicas,
            self._copier,
            replica,
            self._failures,
            uploads=self._may(WRITE, replica.shard),
            in_touch=in_touch,
        )
        self._copies[replica.shard] = OfflineCopy(self._replicas, replica, sync)
        self._context.start(sync.run)

    def _may(self, right: str, shard: ShardId) -> bool:
        return rights.allows(self._context.trust.chain, right, shard.bucket, "")

    def _renew(self) -> None:
        for shard, copy in self._copies.items():
            copy.sync.renew(uploads=self._may(WRITE, shard))

    async def _keep_reaping(self) -> NoReturn:
        """Reap tombstones, but not while out of touch: each failure restarts the long pause.

        Reaping a tombstone that no host had seen would cost every replica a sweep.
        """
        while True:
            async with open_background() as nursery:
                nursery.start_soon(self._replicas.keep_reaping)
                await self._failures.wait()


def has_copies(replicas: ReplicaSet, chain: Chain) -> bool:
    return any(_is_usable(replica, chain) for replica in replicas)


def _is_usable(replica: Replica, chain: Chain) -> bool:
    return is_complete(replica) and rights.allows(chain, READ, replica.shard.bucket, "")
