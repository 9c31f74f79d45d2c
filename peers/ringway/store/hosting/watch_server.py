"""Telling one watcher when to read again: once for each time that it asks."""

import math
from dataclasses import dataclass, field
from typing import Any, NoReturn, cast

import trio

from ringway.placement import majority
from ringway.store.hosting.catalog import Catalog
from ringway.store.hosting.context import StoreContext
from ringway.store.protocol import MAX_REQUEST, NewShards, NewWrites, OpenWatch, WatchTopic
from ringway.store.shard import WHOLE, Replica, ShardId, Vector, covers
from ringway.store.shard.rows import PageBudget
from ringway_overlay import codec
from ringway_overlay.errors import Unavailable
from ringway_overlay.rpc import Stream
from ringway_overlay.tasks import open_background

_CHECK_INTERVAL = 2.0
_MAX_SKIP_TIME = 60.0


@dataclass
class _ShardWait:
    """Writes to other keys are passed over, but only for a page or a minute.

    The watcher's cursor must keep up, or it would take their reaping for deletions that it missed.
    """

    position: Vector
    checked: Vector | None = None  # the replica's vector, when we last looked
    budget: PageBudget = field(default_factory=lambda: PageBudget(values=False))
    deadline: float = math.inf


class WatchServer:
    def __init__(
        self, context: StoreContext, catalog: Catalog, stream: Stream, request: OpenWatch
    ) -> None:
        self._context = context
        self._catalog = catalog
        self._stream = stream
        self._prefix = request.prefix
        self._bucket = request.bucket
        self._posts: dict[ShardId, _ShardWait] = {}
        self._known_shards: frozenset[int] | None = None  # if it asks to hear of others
        self._stirred = trio.Event()

    async def run(self) -> None:
        async with open_background() as nursery:
            nursery.start_soon(self._take_requests)
            nursery.start_soon(self._heed_shelf)
            patrol = trio.current_time() + _CHECK_INTERVAL
            while True:
                with trio.move_on_at(patrol):
                    await self._stirred.wait()
                self._stirred = trio.Event()
                subjects = await self._news()
                if trio.current_time() >= patrol:
                    subjects += self._patrol()
                    patrol = trio.current_time() + _CHECK_INTERVAL
                if subjects:
                    await self._stream.send(codec.encode(subjects))

    async def _take_requests(self) -> NoReturn:
        while True:
            match await self._stream.receive(cast(Any, NewWrites | NewShards), MAX_REQUEST):
                case NewWrites(number, since):
                    self._posts[ShardId(self._bucket, number)] = _ShardWait(since)
                case NewShards(known):
                    self._known_shards = frozenset(known)
            self._stirred.set()

    async def _heed_shelf(self) -> NoReturn:
        while True:
            self._stirred.set()
            await self._context.replicas.changed.wait()

    async def _news(self) -> list[WatchTopic]:
        subjects: list[WatchTopic] = []
        for shard, post in list(self._posts.items()):
            replica = self._context.replicas.get(shard)
            unchecked = replica and replica.vector is not post.checked
            if replica and unchecked and await self._has_new_writes(replica, post):
                subjects.append(self._relieve(shard))
        if await self._has_new_shards():
            self._known_shards = None
            subjects.append(None)
        return subjects

    def _patrol(self) -> list[WatchTopic]:
        now = trio.current_time()
        due = [s for s, post in self._posts.items() if post.deadline < now or self._is_adrift(s)]
        return [self._relieve(shard) for shard in due]

    def _relieve(self, shard: ShardId) -> WatchTopic:
        del self._posts[shard]
        return shard.number

    async def _has_new_writes(self, replica: Replica, post: _ShardWait) -> bool:
        post.checked = replica.vector
        if covers(post.position, replica.vector):
            return False
        post.deadline = min(post.deadline, trio.current_time() + _MAX_SKIP_TIME)
        try:
            found, post.position = await replica.run(
                lambda rows: rows.changed(post.position, self._prefix, post.budget)
            )
        except Unavailable:
            return True
        return bool(found) or post.budget.spent

    async def _has_new_shards(self) -> bool:
        if (known := self._known_shards) is None:
            return False
        await self._catalog.refresh()
        whole = any(each.everywhere for each in self._catalog.buckets.get(self._bucket, ()))
        written = self._catalog.written.get(self._bucket, ())
        return (whole and WHOLE not in known) or not known.issuperset(written)

    def _is_adrift(self, shard: ShardId) -> bool:
        """Whether writes to a shard may pass us by."""
        if shard.number == WHOLE:
            return False
        replica = self._context.replicas.get(shard)
        if not (replica and replica.settled and (view := replica.view)) or view.incomplete:
            return True
        alive = sum(not self._context.router.is_dead(host) for host in view.members)
        return alive < majority(view.size)
