"""A client's copy of one bucket, as its own program reads and writes it.

All of a client's copies.
"""

from typing import Any, NoReturn

import trio

from ringway.placement import Redirect
from ringway.store import rights
from ringway.store.everywhere import EverywhereAccess
from ringway.store.handlers import Redirected, ReplicaAccess, RequestHandlers
from ringway.store.host_client import HostClient, Reply, Request
from ringway.store.offline.sync import OfflineSync, is_complete
from ringway.store.protocol import DOWNLOAD, MAX_WRITERS, PEEK, PUT, READ, UPLOAD, WRITE
from ringway.store.shard import WHOLE, Copier, Replica, ReplicaSet, ShardId, Vector, covers
from ringway_overlay.access import Chain, Trust
from ringway_overlay.rpc import Method
from ringway_overlay.tasks import Signal, open_background, open_nursery

_MAX_WRITERS_FOR_LOCAL_WRITES = (
    MAX_WRITERS * 4 // 5
)  # which leaves room for those that are offline now


class OfflineCopy:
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
    """The tether brings all that its host has, unasked."""


def has_copies(replicas: ReplicaSet, chain: Chain) -> bool:
    return any(_is_usable(replica, chain) for replica in replicas)


class OfflineCopies:
    def __init__(
        self,
        hosts: HostClient,
        replicas: ReplicaSet,
        trust: Trust,
        nursery: trio.Nursery,
        *,
        attached: bool,
    ) -> None:
        self._hosts = hosts
        self._replicas = replicas
        self._trust = trust
        self._nursery = nursery
        self._copier = Copier(replicas, lambda host, pull: hosts.rpc.call(host, DOWNLOAD, pull))
        self._copies: dict[ShardId, OfflineCopy] = {}
        self._setbacks = Signal()
        hosts.rpc.serve(UPLOAD, lambda _, pull: self._copier.serve(pull))
        for replica in replicas:
            if _is_usable(replica, trust.chain):
                self._add(replica, in_touch=attached)
        trust.on_renewal.append(self._renew)

    def get(self, shard: ShardId) -> OfflineCopy | None:
        return self._copies.get(shard)

    async def use(self, bucket: str) -> None:
        """Keep a copy of an `everywhere` bucket from now on, if we may read all of it."""
        shard = ShardId(bucket, WHOLE)
        if shard not in self._copies and rights.allows(self._trust.chain, READ, bucket, ""):
            replica = await self._replicas.open(shard)
            self._hosts.require_open()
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
            self._nursery.start_soon(self._keep_reaping)
            self._nursery.start_soon(self._replicas.clock.keep_saved)
        hosts, replicas, copier = self._hosts, self._replicas, self._copier
        uploads = self._may_upload(replica.shard)
        sync = OfflineSync(
            hosts, replicas, copier, replica, self._setbacks, uploads=uploads, in_touch=in_touch
        )
        self._copies[replica.shard] = OfflineCopy(replicas, replica, sync)
        self._nursery.start_soon(sync.run)

    def _may_upload(self, shard: ShardId) -> bool:
        return rights.allows(self._trust.chain, WRITE, shard.bucket, "")

    def _renew(self) -> None:
        for shard, copy in self._copies.items():
            copy.sync.renew(uploads=self._may_upload(shard))

    async def _keep_reaping(self) -> NoReturn:
        """Each setback restarts the reaper's long pause, so nothing is reaped while out of touch.

        A deletion whose certificate no host had seen would cost every replica a sweep.
        """
        while True:
            async with open_background() as nursery:
                nursery.start_soon(self._replicas.keep_reaping)
                await self._setbacks.wait()


def _is_usable(replica: Replica, chain: Chain) -> bool:
    return is_complete(replica) and rights.allows(chain, READ, replica.shard.bucket, "")
