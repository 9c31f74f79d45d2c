"""Following one shard for a watch."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NoReturn

import trio
from msgspec.structs import replace

from ringway.store.client import StoreClient, StoredBucket
from ringway.store.notifications import ChangeNotifier
from ringway.store.operations import Operations
from ringway.store.protocol import CHANGES, Changes, ChangesPage, NewWrites, Stalled
from ringway.store.shard import Dot, Found, ShardId, Vector, covers, joined, vector_of
from ringway.store.shard.vectors import common
from ringway.store.watching.channel import Offer, WatchChannel
from ringway.table import BucketRemoved
from ringway_overlay.errors import Unavailable
from ringway_overlay.link import Contact
from ringway_overlay.tasks import EndpointClosed, jittered

_ATTEMPT_TIMEOUT = 1.0  # for one page. Short, so that a stuck cursor lets the others have a turn
_RETRY_DELAY = 0.5  # between such attempts
_STALL_TIMEOUT = 10.0  # for which hosts may lack writes that we need, before the reader is told


@dataclass
class WatchRequests:
    """The requests that the cursors of one watch send."""

    store: StoreClient
    operations: Operations
    notifier: ChangeNotifier
    settings: StoredBucket
    prefix: str
    quorum: int | None

    async def start(self, shard: ShardId, limiter: trio.CapacityLimiter) -> ChangesPage:
        """An empty page, whose position covers every write that has been acknowledged."""
        target = self.operations.reading(shard, self.settings, self.quorum, {})
        request = Changes(target, self.prefix, since=None)
        page, _ = await self.store.read(CHANGES, request, self.settings.replicas, None, limiter)
        assert isinstance(page, ChangesPage), "only a watch that has started can stall"
        self.operations.note_epoch(shard, page.epoch)
        return page

    async def changes(
        self, shard: ShardId, since: Vector, seen: Vector, epoch: int
    ) -> tuple[ChangesPage | Stalled, Contact]:
        """The replica must cover `seen`, unless the shard has been recovered since `epoch`."""
        target = self.operations.reading(shard, self.settings, self.quorum, {})
        target = replace(target, past=joined(target.past, seen), epoch=epoch)
        copies, deadline = self.settings.replicas, trio.current_time() + _ATTEMPT_TIMEOUT
        request = Changes(target, self.prefix, since)
        page, host = await self.store.read(CHANGES, request, copies, deadline)
        if isinstance(page, Stalled):
            self.store.hosts.avoid(host, shard, copies)
        else:
            self.operations.note_epoch(shard, page.epoch)
        return page, host

    async def get(self, key: str, seen: Vector) -> tuple[Found, Vector]:
        """A key with all its values, and a vector that it is no older than."""
        found = await self.operations.fetch(key, self.settings, self.quorum, seen)
        return found, joined(seen, found.vector)

    async def wait(self, host: Contact, shard: ShardId, since: Vector) -> None:
        self.store.require_not_removed(shard.bucket, everywhere=self.settings.everywhere)
        if host is self.store.hosts.me and (copy := self.store.copy_of(shard)):
            await copy.wait_for_news(since)
        else:
            await self.notifier.wait(host, NewWrites(shard.number, since, self.settings.generation))


class ShardCursor:
    """Reads a shard's changes page by page, and delivers them to the watch's reader.

    `_since` is the position, and moves only once the reader has taken a whole page. `_seen` is all
    that the cursor has ever read. A replica must cover `_seen` to answer, so no key goes backwards.
    Only a recovery can take back what the cursor has read, and the reader is then told.
    """

    def __init__(
        self,
        requests: WatchRequests,
        channel: WatchChannel,
        limiter: trio.CapacityLimiter,
        shard: ShardId,
        start: Vector,
        epoch: int,
    ) -> None:
        """`limiter` bounds the pages that all the cursors of a watch hold at once."""
        self._requests = requests
        self._channel = channel
        self._limiter = limiter
        self._shard = shard
        self._since = self._seen = start
        self._epoch = epoch  # the shard's latest that the cursor has read in, or 0
        self._delivered: dict[str, list[Dot]] = {}  # keys that a later page may repeat
        self._reaped_unread: Vector = {}  # as far as the reader has been told
        self._report_at: float | None = None  # while it is stalled

    async def replay(self) -> None:
        """Deliver the keys that lived at the start. One that has changed comes as a change."""
        position: Vector = {}
        while not covers(position, self._since):
            page, _ = await self._deliver_page(position, self._was_present)
            position = page.position
            self._move_to(self._since)

    async def follow(self) -> NoReturn:
        while True:
            page, host = await self._deliver_page(self._since, lambda _: True)
            if not covers(joined(self._since, self._reaped_unread), page.reaped):
                self._reaped_unread = page.reaped
                self._channel.report_missed_deletions(self._shard)
            self._move_to(page.position)
            if not page.more:
                await self._requests.wait(host, self._shard, self._since)

    async def _deliver_page(
        self, since: Vector, is_wanted: Callable[[Found], bool]
    ) -> tuple[ChangesPage, Contact]:
        """Deliver the next page, however long that takes, and return the page without its keys."""
        while True:
            try:
                async with self._limiter:
                    page, host = await self._requests.changes(
                        self._shard, since, self._seen, self._epoch
                    )
                    if isinstance(page, ChangesPage):
                        if not covers(page.seen, self._seen) and page.epoch > self._epoch:
                            self._give_up_lost_writes(page)
                            since = common(since, page.seen)
                            continue
                        self._on_page(page)
                        await self._deliver(filter(is_wanted, page.found))
                        return replace(page, found=[]), host
                    self._on_stalled(page)
            except (EndpointClosed, BucketRemoved):
                raise
            except Unavailable:
                pass
            await trio.sleep(jittered(self._requests.store.context.world.random, _RETRY_DELAY))

    async def _deliver(self, keys: Iterable[Found]) -> None:
        as_of = self._seen
        for is_whole, group in itertools.groupby(filter(self._is_new, keys), lambda f: f.whole):
            waiting = deque(group)
            while waiting:
                needs = await self._offer(waiting, as_of) if is_whole else as_of
                if needs is not None:
                    await self._deliver_afresh(waiting.popleft().key, needs)

    async def _deliver_afresh(self, key: str, needs: Vector | None) -> None:
        """For a key that is too large for a page, or too old for the session."""
        while needs is not None:
            found, self._seen = await self._requests.get(key, joined(self._seen, needs))
            needs = await self._offer(deque([found]), self._seen) if self._is_new(found) else None

    async def _offer(self, keys: deque[Found], as_of: Vector) -> Vector | None:
        """Remove the keys that are taken. Return the vector at which to read the next, if any."""
        await self._channel.offer(offer := Offer(self._shard, keys, as_of))
        self._delivered.update((found.key, _dots_of(found)) for found in offer.taken)
        return offer.lacks

    def _is_new(self, found: Found) -> bool:
        return self._delivered.get(found.key) != _dots_of(found)

    def _was_present(self, found: Found) -> bool:
        return found.live and covers(self._since, found.vector)

    def _move_to(self, since: Vector) -> None:
        self._since = since
        self._delivered = {
            k: dots for k, dots in self._delivered.items() if not covers(since, vector_of(dots))
        }

    def _give_up_lost_writes(self, page: ChangesPage) -> None:
        """Step back to what a recovery has kept. Lost writes that return then come as changes."""
        self._since, self._seen = common(self._since, page.seen), page.seen
        self._epoch = page.epoch
        self._delivered.clear()
        self._channel.withdraw_stall(self._shard)
        self._channel.report_lost_writes(self._shard)

    def _on_page(self, page: ChangesPage) -> None:
        self._epoch = max(self._epoch, page.epoch)
        self._seen = joined(self._seen, page.seen)
        self._report_at = None
        self._channel.withdraw_stall(self._shard)

    def _on_stalled(self, stalled: Stalled) -> None:
        if self._report_at is None:
            self._report_at = trio.current_time() + _STALL_TIMEOUT
        elif trio.current_time() > self._report_at:
            self._report_at = math.inf
            self._channel.report_stall(self._shard, stalled.reason)


def _dots_of(found: Found) -> list[Dot]:
    return sorted(version.dot for version in found.versions)
