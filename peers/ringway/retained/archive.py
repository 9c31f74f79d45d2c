"""A host's part in retained events. A shard's primary writes them, so one of them is the last."""

import functools
import itertools
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import trio

from ringway.content import Selector
from ringway.permissions import Permission
from ringway.pubsub import PUB, SUB, quotas
from ringway.pubsub.protocol import Origin, Published
from ringway.pubsub.validation import BATCH_BYTES, MAX_EVENTS, validate_events
from ringway.retained import protocol
from ringway.retained.protocol import Retained, SearchRetained, shard_for
from ringway.service import PeerContext
from ringway.store.handlers import redirecting
from ringway.store.hosting import AGEING, PrimaryShard, StoreServer, age_of
from ringway.store.hosting.primary import COST_OF_A_WRITE
from ringway.store.names import RETAINED
from ringway.store.shard import Change, ShardId
from ringway.store.shard.rows import Rows
from ringway_overlay import codec
from ringway_overlay.errors import Malformed
from ringway_overlay.link import Remote

_MARKS = 8
_AT_A_STRETCH = 0.05  # seconds of searching, for one page

# Seconds that a tenant is charged.
_COST_PER_ROW, _COST_PER_BYTE = 30e-6, 5e-9


@dataclass
class _RetainedMatches:
    events: dict[str, Retained] = field(default_factory=dict)  # by subject
    next: str | None = None
    cost: float = 0.0


class Archive:
    """The server of retained events: it stores, searches and clears them, shard by shard."""

    def __init__(self, context: PeerContext, service: StoreServer) -> None:
        self._primaries = service.primaries
        self._budgets = context.budgets
        self._turns = weakref.WeakValueDictionary[ShardId, trio.Lock]()
        context.rpc.serve(protocol.KEEP, service.when_ready(self._on_keep))
        context.rpc.serve(protocol.READ, service.when_ready(self._on_read))
        context.rpc.serve(protocol.CLEAR, service.when_ready(self._on_clear))
        context.rpc.serve(protocol.SHARDS_WRITTEN, service.when_ready(self._on_shards))

    async def _on_keep(self, caller: Remote, request: protocol.Keep) -> protocol.Kept:
        shard, tenant = ShardId(RETAINED, request.shard), caller.chain.tenant
        events = validate_events(request.items, caller, self._budgets)
        if any(shard_for(event.subject) != shard for event in events):
            raise Malformed(f"the subject does not belong to {shard}")
        self._budgets.spend(tenant, COST_OF_A_WRITE + len(events) * _COST_PER_ROW)
        latest = {e.subject: (e.seq, item) for e, item in zip(events, request.items, strict=True)}
        primary = await self._primaries.acquire(shard)
        if tenant:
            with redirecting():
                await primary.check_room([Change(key, item) for key, (_, item) in latest.items()])
        await self._write(primary, functools.partial(_replacements, Origin.of(caller), latest))
        return protocol.Kept()

    async def _on_read(self, caller: Remote, request: SearchRetained) -> protocol.RetainedPage:
        found = await self._search(caller, SUB, request)
        return protocol.RetainedPage(list(found.events.values()), found.next)

    async def _on_clear(self, caller: Remote, request: SearchRetained) -> protocol.Cleared:
        def deletions(rows: Rows) -> list[Change]:
            unchanged = (key for key, event in found.events.items() if _last(rows, key) == event)
            return [rows.replacing(key, None) for key in unchanged]

        found, count = await self._search(caller, PUB, request), 0
        if found.events:
            primary = await self._primaries.acquire(ShardId(RETAINED, request.shard))
            count = await self._write(primary, deletions)
        return protocol.Cleared(count, found.next)

    async def _on_shards(self, *_: object) -> protocol.Written:
        return protocol.Written(await self._primaries.written(RETAINED))

    async def _search(
        self, caller: Remote, right: str, request: SearchRetained
    ) -> _RetainedMatches:
        tenant = caller.chain.tenant
        self._budgets.spend(tenant, quotas.reading_cost_of(request.interest))
        selector = request.interest.selector()
        permission = Permission.shown(caller.chain, right, self._budgets)
        permission.require_pattern(selector.pattern)
        look = functools.partial(_search, selector, permission, request.start)
        shard = ShardId(RETAINED, request.shard)
        found = await self._primaries.read(shard, look) or _RetainedMatches()
        self._budgets.spend(tenant, found.cost)
        return found

    async def _write(self, primary: PrimaryShard, draft: Callable[[Rows], list[Change]]) -> int:
        async with self._turns.setdefault(primary.replica.shard, trio.Lock()):
            with redirecting():
                changes = await primary.replica.run(draft)
            await (primary.write(changes) if changes else primary.confirm())
        return len(changes)


def _replacements(origin: Origin, events: dict[str, tuple[int, bytes]], rows: Rows) -> list[Change]:
    """An event that is sent again must not replace one that has replaced it."""
    changes = []
    for subject, (seq, item) in events.items():
        marks = last.marks if (last := _last(rows, subject)) else []
        if not any(mark.run == origin.run and mark.seq >= seq for mark in marks):
            others = [each for each in marks if each.run != origin.run]
            marks = [protocol.RetainedMark(*origin.run, seq), *others]
            value = codec.encode(Retained(protocol.FORMAT, origin, item, marks[:_MARKS]))
            changes.append(rows.replacing(subject, value, AGEING))
    return changes


def _last(rows: Rows, subject: str) -> Retained | None:
    """Each side of a partition may have kept one. The younger is the last."""
    values = sorted(rows.values(subject), key=lambda each: age_of(each[1]))
    return codec.decode(values[0][0], Retained) if values else None


def _search(selector: Selector, permission: Permission, start: str, rows: Rows) -> _RetainedMatches:
    found, read = _RetainedMatches(), 0
    for count, (subject, size) in enumerate(_subjects(rows, selector, start)):
        if count and (
            count == MAX_EVENTS or read + size > BATCH_BYTES or found.cost > _AT_A_STRETCH
        ):
            found.next = subject
            break
        found.cost += _COST_PER_ROW
        if selector.pattern.matches(subject) and (retained := _last(rows, subject)):
            read += size
            attributes = (event := codec.decode(retained.item, Published)).attributes
            found.cost += size * _COST_PER_BYTE + selector.effort.seconds(size - len(event.data))
            if selector.matches(subject, attributes) and permission.allows(subject, attributes):
                found.events[subject] = retained
    return found


def _subjects(rows: Rows, selector: Selector, start: str) -> Iterator[tuple[str, int]]:
    """Those that start as the pattern does, each with its size."""
    live = rows.live(start, selector.pattern.prefix)
    for subject, versions in itertools.groupby(live, lambda row: row[0]):
        yield subject, max(size for _, size, _ in versions)
