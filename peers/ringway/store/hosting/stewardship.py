"""Built-in sharded buckets, for services whose writes depend on what they have just read.

Of a shard's holders only its steward writes: the first in its view. So there is one writer at a
time, but for a moment as the view changes, and on each side of a partition. What two stewards wrote
is kept side by side, like any concurrent writes, for the service to merge.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from ringway.placement import Elsewhere
from ringway.store.desk import Redirect, lost, redirecting
from ringway.store.hosting.allowance import Allowance
from ringway.store.hosting.catalog import Catalog
from ringway.store.hosting.protocol import Aim
from ringway.store.hosting.quorums import Quorums
from ringway.store.hosting.site import Site
from ringway.store.protocol import Settings, Terms
from ringway.store.shard import Change, Replica, ShardId, Vector
from ringway.store.shard.records import MAX_TTL
from ringway.store.shard.rows import Rows
from ringway_overlay.identity import Id

T = TypeVar("T")

# As a value's ttl, this makes its age known: replicas pass on the time that is left, never a date.
AGEING = MAX_TTL

COST_OF_A_WRITE = 200e-6  # seconds that a tenant is charged


def age_of(ttl: float | None) -> float:
    return max(0.0, AGEING - (ttl or AGEING))


@dataclass
class _Looked(Generic[T]):
    result: T
    seen: Vector


@dataclass
class Seat:
    """A steward's hold on its shard."""

    replica: Replica
    steward: Id
    _quorums: Quorums
    _allowance: Allowance

    @property
    def is_held(self) -> bool:
        view = self.replica.view
        return self.replica.settled and view is not None and view.holders[0].id == self.steward

    @property
    def term(self) -> Hashable:
        """It changes when another host's writes arrive: what is known of the shard is then old."""
        replica = self.replica
        others = (entry for entry in replica.vector.items() if entry[0] != replica.writer)
        return replica.row, frozenset(others)

    @property
    def epoch(self) -> int:
        assert self.replica.view, "a steward is in one"
        return self.replica.view.epoch

    async def write(
        self, changes: Sequence[Change], on_commit: Callable[[], None] | None = None
    ) -> Vector:
        """Return once a quorum has these, and all before. Our own disk has them at `on_commit`.

        If that fails, or another steward may have acted meanwhile, the caller is sent elsewhere.
        So its request must be safe to repeat.
        """
        if not self.is_held:
            raise self._displaced()
        term = self.term
        with redirecting():
            vector = await self._quorums.commit(self._terms, changes, on_commit)
        if not self.is_held:
            raise self._displaced()
        self.require_term(term)
        return vector

    def require_term(self, term: Hashable) -> None:
        """Send the caller round again if another host's writes have arrived since then."""
        if self.term != term:
            raise self._displaced()

    async def confirm(self) -> None:
        """Return once a quorum has all that we have, and we all that it has."""
        await self._quorums.read(self._terms, lambda rows: _Looked(None, rows.vector()))

    async def check_room(self, changes: Sequence[Change]) -> None:
        await self._allowance.take(self.replica.shard.bucket, changes)

    def _displaced(self) -> Redirect:
        holders = view.holders if (view := self.replica.view) else ()
        return Redirect(Elsewhere(f"{self.replica.shard} has had another steward", holders))

    @property
    def _terms(self) -> Terms:
        return Terms(self.replica.shard, {}, None)


class Stewardship:
    def __init__(
        self, site: Site, catalog: Catalog, quorums: Quorums, allowance: Allowance
    ) -> None:
        self._site = site
        self._catalog = catalog
        self._quorums = quorums
        self._allowance = allowance

    def held(self, shard: ShardId) -> Seat | None:
        """Our seat, if we have it as things stand."""
        replica = self._site.shelf.get(shard)
        if not (replica and replica.view) or replica.view.blind:
            return None
        seat = Seat(replica, self._site.me.id, self._quorums, self._allowance)
        return seat if seat.is_held else None

    async def seat(self, shard: ShardId, needs: Vector | None = None) -> Seat:
        """Raises `Redirect`, unless we are the steward once the view is up to date."""
        with redirecting():
            if not self.held(shard):
                if shard.bucket not in self._catalog.buckets:
                    await self._catalog.create(shard.bucket, Settings())
                aim = Aim.MEND if self._catalog.is_written(shard) else Aim.WRITE
                await self._quorums.mustered(Terms(shard, {}, None), aim)
            if not (seat := self.held(shard)):
                view = replica.view if (replica := self._site.shelf.get(shard)) else None
                if view and view.blind:
                    raise lost(shard)
                holders = view.holders if view else ()
                raise Redirect(Elsewhere(f"the first holder of {shard} does not answer", holders))
            await self._quorums.catch_up(seat.replica, needs or {})
        return seat

    async def read(self, shard: ShardId, look: Callable[[Rows], T]) -> T | None:
        """At a quorum, which any holder may ask. None if the shard was never written."""
        if shard.bucket not in self._catalog.buckets and not await self.written(shard.bucket):
            return None
        looked, partial = await self._quorums.read(
            Terms(shard, {}, None), lambda rows: _Looked(look(rows), rows.vector())
        )
        if partial:
            raise lost(shard)
        return looked.result if looked else None

    async def written(self, bucket: str) -> list[int]:
        """The shards that ever were, as far as a majority of some holders knows."""
        with redirecting():
            await self._catalog.confirm()
        return sorted(self._catalog.written.get(bucket, ()))
