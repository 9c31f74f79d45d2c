"""A peer's use of retained events: storing, reading and clearing them."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from ringway.content import Selector
from ringway.permissions import Permission
from ringway.placement import Redirect
from ringway.pubsub import PUB, SUB, Event, RetainedSnapshot
from ringway.pubsub.protocol import Interest, Published
from ringway.pubsub.subscribe.queue import VALUE_OVERHEAD
from ringway.retained import protocol
from ringway.retained.protocol import Cleared, Retained, RetainedPage, SearchRetained, shard_for
from ringway.service import PeerContext
from ringway.store.names import RETAINED
from ringway.store.operations import SHARDS_AT_ONCE
from ringway.store.shard import ShardId
from ringway.values import unwrap
from ringway_overlay import codec
from ringway_overlay.errors import TooLarge, Unavailable
from ringway_overlay.rpc import Method
from ringway_overlay.tasks import open_nursery

Reply = TypeVar("Reply", RetainedPage, Cleared)

MAX_READ = 1 << 30  # by weight, for one pattern

_OVERHEAD = 600  # roughly what Python spends on an event and its marks


class Retainer:
    """The client of retained events, which publishers and subscriptions share."""

    def __init__(self, context: PeerContext) -> None:
        self._context = context

    async def keep(self, events: Sequence[tuple[str, bytes]]) -> None:
        """Each is a subject and an encoded event. They are within the limits of one write."""
        by_shard = defaultdict[ShardId, list[bytes]](list)
        for subject, item in events:
            by_shard[shard_for(subject)].append(item)

        async def keep(shard: ShardId) -> None:
            request = protocol.Keep(shard.number, by_shard[shard])
            await self._context.ask(protocol.KEEP, request, shard.position)

        try:
            await _in_each(list(by_shard), keep)
        except Unavailable as error:
            raise Unavailable(
                f"the event was not published, but may be retained: {error}"
            ) from None

    async def read(self, selector: Selector) -> RetainedSnapshot:
        """Each publisher's events are in its order."""
        Permission.of(self._context.trust.require(), SUB).require_pattern(selector.pattern)
        snapshot, weight = RetainedSnapshot(), 0

        def take(page: RetainedPage) -> None:
            nonlocal weight
            weight += sum(_add(snapshot, each) for each in page.events)
            if weight > MAX_READ:
                raise TooLarge(
                    f"the retained events of {selector} take over {MAX_READ:,} bytes of "
                    "memory: narrow the pattern or the filter"
                )

        await self._search(protocol.READ, selector, take)
        snapshot.events.sort(key=lambda event: (event.publisher, event.seq))
        return snapshot

    async def clear(self, selector: Selector) -> int:
        Permission.of(self._context.trust.require(), PUB).require_pattern(selector.pattern)
        pages: list[Cleared] = []
        await self._search(protocol.CLEAR, selector, pages.append)
        return sum(page.count for page in pages)

    async def _search(
        self,
        method: Method[SearchRetained, Reply | Redirect],
        selector: Selector,
        take: Callable[[Reply], None],
    ) -> None:
        async def go_through(shard: ShardId) -> None:
            start: str | None = ""
            while start is not None:
                search = SearchRetained(shard.number, Interest.of(selector), start)
                take(page := await self._context.ask(method, search, shard.position))
                start = page.next

        await _in_each(await self._shards_of(selector), go_through)

    async def _shards_of(self, selector: Selector) -> list[ShardId]:
        if head := selector.pattern.head:
            return [shard_for(head)]
        written = await self._context.ask(protocol.SHARDS_WRITTEN, None)
        return [ShardId(RETAINED, number) for number in written.shards]


def _add(snapshot: RetainedSnapshot, retained: Retained) -> int:
    """Return its weight."""
    item, origin = codec.decode(retained.item, Published), retained.origin
    count = unwrap([item.attributes])
    content = item.subject, item.attributes, item.data
    snapshot.events.append(Event(*content, origin.id, origin.name, item.seq, retained=True))
    for mark in retained.marks:
        snapshot.superseded.setdefault(mark.run, {})[item.subject] = mark.seq
    return _OVERHEAD + len(retained.item) + VALUE_OVERHEAD * count


async def _in_each(shards: list[ShardId], step: Callable[[ShardId], Awaitable[None]]) -> None:
    waiting = iter(shards)

    async def work() -> None:
        for shard in waiting:
            await step(shard)

    async with open_nursery() as nursery:
        for _ in shards[:SHARDS_AT_ONCE]:
            nursery.start_soon(work)
