"""All the feeds of one watch: those that it starts with, and one for each shard written later."""

import functools
from collections.abc import Collection

import trio

from ringway.store import rights
from ringway.store.lookout import Lookout
from ringway.store.names import shard_of, tag_of
from ringway.store.operations import SHARDS_AT_ONCE, Operations
from ringway.store.protocol import DESCRIBE, READ, Describe, NewShards, Settings
from ringway.store.shard import WHOLE, ShardId, Vector
from ringway.store.shard.records import SHARDS
from ringway.store.store import Store
from ringway.store.watching.feed import Feed
from ringway.store.watching.handoff import Handoff
from ringway.store.watching.source import Source
from ringway_overlay.errors import Error, TooLarge, Unavailable
from ringway_overlay.link import Closed
from ringway_overlay.tasks import jittered
from ringway_overlay.world import open_nursery

MAX_WATCHES = 256  # each takes one of a link's streams

_PAUSE = 0.5


class Feeds:
    def __init__(
        self,
        store: Store,
        operations: Operations,
        handoff: Handoff,
        prefix: str,
        quorum: int | None,
        *,
        current: bool,
    ) -> None:
        self._store = store
        self._operations = operations
        self._handoff = handoff
        self._prefix = prefix
        self._quorum = quorum
        self._current = current
        self._turns = trio.CapacityLimiter(SHARDS_AT_ONCE)
        self._lookout = Lookout(store.hosts.calls, store.hosts.random, operations.bucket, prefix)
        self._feeds: dict[int, Feed] = {}

    async def start(self, scope: trio.CancelScope) -> None:
        """Return once no later write can be missed. They run until the scope is cancelled."""
        store, operations = self._store, self._operations
        await trio.lowlevel.checkpoint()
        rights.require(store.chain, READ, operations.bucket, self._prefix)
        if settings := await operations.existing():
            async with open_nursery() as nursery:
                for shard in await operations.shards_with(self._prefix, settings):
                    nursery.start_soon(self._add_from_now, shard, settings)
        if store.watches >= MAX_WATCHES:
            raise TooLarge(f"a peer has at most {MAX_WATCHES} watches")
        store.start(functools.partial(self._run, scope, settings))
        store.watches += 1

    async def _run(self, scope: trio.CancelScope, settings: Settings | None) -> None:
        try:
            with scope:
                async with open_nursery() as nursery:
                    nursery.start_soon(self._keep_checking_right)
                    await self._replay()
                    nursery.start_soon(self._lookout.run)
                    for _, feed in sorted(self._feeds.items()):
                        nursery.start_soon(feed.follow)
                    await self._discover(settings, nursery)
        except Error as error:
            self._handoff.end(error)
        except trio.Cancelled:
            self._handoff.end(Closed())
            raise
        finally:
            self._store.watches -= 1

    async def _keep_checking_right(self) -> None:
        """No host would end a watch of a client's own copy."""
        while True:
            rights.require(self._store.chain, READ, self._operations.bucket, self._prefix)
            await self._store.trust_changed.wait()

    async def _replay(self) -> None:
        async with open_nursery() as nursery:
            for _, feed in sorted(self._feeds.items()) if self._current else ():
                nursery.start_soon(feed.replay)

    async def _discover(self, settings: Settings | None, nursery: trio.Nursery) -> None:
        """Follow each shard from its first write, until there can be no more."""
        store, bucket, wanted = self._store, self._operations.bucket, self._operations.wanted
        while not (settings and self._feeds.keys() >= {*self._possible(settings)}):
            try:
                description, host = await store.ask(DESCRIBE, Describe(bucket, wanted))
                if description.settings and not settings:
                    settings = await store.settings(bucket, wanted, create=False)
            except Closed:
                raise
            except Unavailable:
                await trio.sleep(jittered(store.hosts.random, _PAUSE))
                continue
            known = []
            if settings:
                known = [WHOLE, *description.written]
                for number in known:
                    if number in self._possible(settings) and number not in self._feeds:
                        feed = self._add(ShardId(bucket, number), settings, {})
                        nursery.start_soon(feed.follow)
            if not (settings and settings.everywhere):
                await self._lookout.wait(host, NewShards(known))

    def _possible(self, settings: Settings) -> Collection[int]:
        if settings.everywhere:
            return [WHOLE]
        return [shard_of(self._prefix)] if tag_of(self._prefix) else range(SHARDS)

    async def _add_from_now(self, shard: ShardId, settings: Settings) -> None:
        async with self._turns:
            self._add(shard, settings, await self._source(settings).start(shard))

    def _add(self, shard: ShardId, settings: Settings, start: Vector) -> Feed:
        feed = Feed(self._source(settings), self._handoff, self._turns, shard, start)
        self._feeds[shard.number] = feed
        return feed

    def _source(self, settings: Settings) -> Source:
        store, operations = self._store, self._operations
        return Source(store, operations, self._lookout, settings, self._prefix, self._quorum)
