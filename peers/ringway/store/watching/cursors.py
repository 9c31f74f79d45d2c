"""The cursors behind a watch of a sharded or an `everywhere` bucket."""

import functools
from collections.abc import Collection

import trio

from ringway.store import rights
from ringway.store.client import StoreClient, StoredBucket
from ringway.store.names import shard_of, tag_of
from ringway.store.notifications import ChangeNotifier
from ringway.store.operations import SHARDS_AT_ONCE, Operations
from ringway.store.protocol import READ, Describe, Description, NewShards
from ringway.store.shard import WHOLE, ShardId, Vector
from ringway.store.shard.records import SHARDS
from ringway.store.watching.channel import WatchChannel
from ringway.store.watching.cursor import ShardCursor, WatchRequests
from ringway.table import BucketRemoved
from ringway_overlay.errors import BadInput, Error, TooLarge, Unavailable
from ringway_overlay.link import Contact
from ringway_overlay.tasks import EndpointClosed, jittered, open_nursery

MAX_WATCHES = 256  # of one peer. Each takes one of a link's streams

_RETRY_DELAY = 0.5  # after no host could describe the bucket


class CursorSet:
    """The cursors of one watch: one for each shard that is written, at the start or later."""

    def __init__(
        self,
        store: StoreClient,
        operations: Operations,
        channel: WatchChannel,
        prefix: str,
        quorum: int | None,
        *,
        current: bool,
    ) -> None:
        self._store = store
        self._operations = operations
        self.channel = channel
        self._prefix = prefix
        self._quorum = quorum
        self._current = current
        self._limiter = trio.CapacityLimiter(SHARDS_AT_ONCE)
        self._notifier = ChangeNotifier(store.context, operations.bucket, prefix)
        self._cursors: dict[int, ShardCursor] = {}

    @property
    def generation(self) -> int:
        return self._operations.generation

    async def start(self, scope: trio.CancelScope) -> None:
        """Return once no later write can be missed. Cancelling the scope stops the cursors."""
        store, operations = self._store, self._operations
        await trio.lowlevel.checkpoint()
        rights.require(store.chain, READ, operations.bucket, self._prefix)
        if settings := await operations.existing():
            async with open_nursery() as nursery:
                for shard in await operations.shards_with(self._prefix, settings, self._quorum):
                    nursery.start_soon(self._add_from_now, shard, settings)
        if store.watches >= MAX_WATCHES:
            raise TooLarge(f"a peer has at most {MAX_WATCHES} watches")
        store.context.start(functools.partial(self._run, scope, settings))
        store.watches += 1

    async def _run(self, scope: trio.CancelScope, settings: StoredBucket | None) -> None:
        try:
            with scope:
                async with open_nursery() as nursery:
                    nursery.start_soon(self._keep_checking_right)
                    await self._replay()
                    nursery.start_soon(self._notifier.run)
                    for _, cursor in sorted(self._cursors.items()):
                        nursery.start_soon(cursor.follow)
                    await self._discover(settings, nursery)
        except Error as error:
            self.channel.end(error)
        except trio.Cancelled:
            self.channel.end(EndpointClosed())
            raise
        finally:
            self._store.watches -= 1

    async def _keep_checking_right(self) -> None:
        """End the watch when its right ends, since no host ends a watch of an offline copy."""
        while True:
            rights.require(self._store.chain, READ, self._operations.bucket, self._prefix)
            await self._store.trust_changed.wait()

    async def _replay(self) -> None:
        async with open_nursery() as nursery:
            for _, cursor in sorted(self._cursors.items()) if self._current else ():
                nursery.start_soon(cursor.replay)

    async def _discover(self, settings: StoredBucket | None, nursery: trio.Nursery) -> None:
        """Follow each shard from its first write, until there can be no more."""
        store, last = self._store, None
        while not (settings and self._cursors.keys() >= {*self._possible(settings)}):
            try:
                description, host = await self._describe(settings)
                if description.settings and not settings:
                    settings = await self._operations.existing()
            except (EndpointClosed, BucketRemoved):
                raise
            except Unavailable:
                await trio.sleep(jittered(store.context.world.random, _RETRY_DELAY))
                continue
            if last == (description, host):  # it ended a wait with no news, so it may be cut off
                store.context.locator.demote(None, host)
            last, known = (description, host), []
            if settings:
                known = [WHOLE, *description.written]
                for number in known:
                    if number in self._possible(settings) and number not in self._cursors:
                        cursor = self._add(
                            ShardId(settings.stored_name, number), settings, {}, epoch=0
                        )
                        nursery.start_soon(cursor.follow)
            if not (settings and settings.everywhere):
                await self._notifier.wait(host, NewShards(known, description.generations.agreed))

    async def _describe(self, found: StoredBucket | None) -> tuple[Description, Contact]:
        store, bucket = self._store, self._operations.bucket

        def require_not_removed() -> None:
            if found:
                store.require_not_removed(found.stored_name, everywhere=found.everywhere)

        try:
            answer = await store.describe_at_host(Describe(bucket, self._operations.wanted))
        except BadInput:  # the name's next bucket may have other settings
            await store.try_to_refresh(bucket)
            require_not_removed()
            raise
        require_not_removed()
        return answer

    def _possible(self, settings: StoredBucket) -> Collection[int]:
        if settings.everywhere:
            return [WHOLE]
        return [shard_of(self._prefix)] if tag_of(self._prefix) else range(SHARDS)

    async def _add_from_now(self, shard: ShardId, settings: StoredBucket) -> None:
        page = await self._requests(settings).start(shard, self._limiter)
        self._add(shard, settings, page.position, page.epoch)

    def _add(
        self, shard: ShardId, settings: StoredBucket, start: Vector, epoch: int
    ) -> ShardCursor:
        requests = self._requests(settings)
        cursor = ShardCursor(requests, self.channel, self._limiter, shard, start, epoch)
        self._cursors[shard.number] = cursor
        return cursor

    def _requests(self, settings: StoredBucket) -> WatchRequests:
        store, operations = self._store, self._operations
        return WatchRequests(
            store, operations, self._notifier, settings, self._prefix, self._quorum
        )
