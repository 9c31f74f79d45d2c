"""The requests of one watch.

Following one shard for a watch.

`_since` is the cursor, and moves only once the reader has taken a page. `_seen` is all that the
feed has ever read: a replica must cover it to answer, and so no key goes backwards.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NoReturn

import trio
from msgspec.structs import replace

from ringway.store.client import StoreClient
from ringway.store.notifications import ChangeNotifier
from ringway.store.operations import Operations
from ringway.store.protocol import CHANGES, BucketSettings, Changed, Changes, NewWrites, Stalled
from ringway.store.shard import Dot, Found, ShardId, Vector, covers, joined, vector_of
from ringway.store.watching.channel import WatchChannel
from ringway_overlay.errors import Unavailable
from ringway_overlay.link import Contact
from ringway_overlay.tasks import EndpointClosed, jittered

_ATTEMPT_TIMEOUT = 1.0  # a feed tries again by itself, and meanwhile lets others have their turn


@dataclass
class WatchRequests:
    store: StoreClient
    operations: Operations
    notifier: ChangeNotifier
    settings: BucketSettings
    prefix: str
    quorum: int | None

    async def start(self, shard: ShardId) -> Vector:
        """A cursor that is past every write that has been acknowledged."""
        target = self.operations.reading(shard, self.settings, self.quorum, {})
        request = Changes(target, self.prefix, since=None)
        page, _ = await self.store.ask(CHANGES, request, shard, self.settings.replicas)
        assert isinstance(page, Changed), "only a watch that has started can stall"
        return page.position

    async def changes(
        self, shard: ShardId, since: Vector, seen: Vector
    ) -> tuple[Changed | Stalled, Contact]:
        target = self.operations.reading(shard, self.settings, self.quorum, seen)
        copies, deadline = self.settings.replicas, trio.current_time() + _ATTEMPT_TIMEOUT
        request = Changes(target, self.prefix, since)
        page, host = await self.store.ask(CHANGES, request, shard, copies, deadline)
        if isinstance(page, Stalled):
            self.store.hosts.avoid(host, shard, copies)
        return page, host

    async def get(self, key: str, seen: Vector) -> tuple[Found, Vector]:
        """A key with all its values, and a vector that it is no older than."""
        found = await self.operations.fetch(key, self.settings, self.quorum, seen)
        return found, joined(seen, found.vector)

    async def wait(self, host: Contact, shard: ShardId, since: Vector) -> None:
        if host is self.store.hosts.me and (copy := self.store.copy_of(shard)):
            await copy.wait_for_news(since)
        else:
            await self.notifier.wait(host, NewWrites(shard.number, since))


_STALL_TIMEOUT = 10.0  # for which hosts may lack what we need, before the reader is told
_RETRY_DELAY = 0.5


class ShardCursor:
    def __init__(
        self,
        source: WatchRequests,
        channel: WatchChannel,
        turns: trio.CapacityLimiter,
        shard: ShardId,
        start: Vector,
    ) -> None:
        """`turns` bounds the pages that all feeds of a watch hold at once."""
        self._source = source
        self._channel = channel
        self._turns = turns
        self._shard = shard
        self._since = self._seen = start
        self._told: dict[str, list[Dot]] = {}  # keys that the reader has, and a page may repeat
        self._lapsed: Vector = {}  # what was reaped unread, as far as the reader knows
        self._report_at: float | None = None  # while it is stalled

    async def replay(self) -> None:
        """Hand over what lived at the start. A key that has changed since comes as a change."""
        position: Vector = {}
        while not covers(position, self._since):
            page, _ = await self._relay(position, self._was_present)
            position = page.position
            self._move_to(self._since)

    async def follow(self) -> NoReturn:
        while True:
            page, host = await self._relay(self._since, lambda _: True)
            if not covers(joined(self._since, self._lapsed), page.reaped):
                self._lapsed = page.reaped
                self._channel.report_lapse(self._shard)
            self._move_to(page.position)
            if not page.more:
                await self._source.wait(host, self._shard, self._since)

    async def _relay(
        self, since: Vector, is_wanted: Callable[[Found], bool]
    ) -> tuple[Changed, Contact]:
        """Hand over the next page, however long that takes. Return it without its keys."""
        while True:
            try:
                async with self._turns:
                    page, host = await self._source.changes(self._shard, since, self._seen)
                    if isinstance(page, Changed):
                        self._on_page(page)
                        await self._hand_over(filter(is_wanted, page.found))
                        return replace(page, found=[]), host
                    self._on_stalled(page)
            except EndpointClosed:
                raise
            except Unavailable:
                pass
            await trio.sleep(jittered(self._source.store.hosts.random, _RETRY_DELAY))

    async def _hand_over(self, keys: Iterable[Found]) -> None:
        page_as_of = self._seen
        for found in keys:
            as_of, needs = page_as_of, None if found.whole else self._seen
            while True:
                if needs is not None:  # it is too large for a page, or too old for the session
                    found, as_of = await self._source.get(found.key, joined(self._seen, needs))
                    self._seen = as_of
                if self._told.get(found.key) == (dots := sorted(v.dot for v in found.versions)):
                    break
                if (needs := await self._channel.offer(self._shard, found, as_of)) is None:
                    self._told[found.key] = dots
                    break

    def _was_present(self, found: Found) -> bool:
        return found.live and covers(self._since, found.vector)

    def _move_to(self, since: Vector) -> None:
        self._since = since
        self._told = {
            k: dots for k, dots in self._told.items() if not covers(since, vector_of(dots))
        }

    def _on_page(self, page: Changed) -> None:
        self._seen = joined(self._seen, page.seen)
        self._report_at = None
        self._channel.withdraw_obstacle(self._shard)

    def _on_stalled(self, stalled: Stalled) -> None:
        if self._report_at is None:
            self._report_at = trio.current_time() + _STALL_TIMEOUT
        elif trio.current_time() > self._report_at:
            self._report_at = math.inf
            self._channel.report_obstacle(self._shard, stalled.reason)
