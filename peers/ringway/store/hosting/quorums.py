"""Coordinating a read or a write of a sharded bucket, at one of the shard's holders."""

import contextlib
import functools
from collections.abc import Callable, Sequence

import trio

from ringway.placement import Elsewhere, View, gather, majority
from ringway.store.desk import Redirect, Seen, behind, beyond_all, redirecting, stopped_midway
from ringway.store.hosting.catalog import Catalog
from ringway.store.hosting.fellows import Fellows
from ringway.store.hosting.holding import Holding
from ringway.store.hosting.protocol import Aim, Sync
from ringway.store.hosting.site import Site
from ringway.store.protocol import Terms
from ringway.store.shard import Change, Replica, ShardId, Vector, Write, covers, needed_by
from ringway.store.shard.rows import Rows
from ringway_overlay.errors import Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Closed, Contact, OnOverdue
from ringway_overlay.tasks import jittered

_MUSTERING = 5.0  # for which a caller waits here, before it is sent elsewhere
_CONFIRMING = 15.0  # for which a write that is on our disk is offered to others
_PAUSE = 0.25


class Quorums:
    def __init__(
        self, site: Site, catalog: Catalog, holding: Holding, doubt: Callable[[ShardId], None]
    ) -> None:
        self._site = site
        self._catalog = catalog
        self._holding = holding
        self._doubt = doubt
        self._fellows = Fellows(site, doubt)

    async def read(
        self, terms: Terms, look: Callable[[Rows], Seen], *, to_write: bool = False
    ) -> tuple[Seen | None, bool]:
        shard, catalog = terms.shard, self._catalog
        with redirecting():
            replica = self._site.shelf.get(shard)
            if replica and replica.settled and (result := await self._read(replica, terms, look)):
                return result
            if not (replica or to_write or terms.needs or catalog.is_written(shard)):
                await catalog.confirm(shard.position, catalog.copies(shard.bucket), terms.quorum)
                if not catalog.is_written(shard):
                    return None, False
            if not (replica := await self.mustered(terms, Aim.WRITE if to_write else Aim.MEND)):
                return None, False
            if result := await self._read(replica, terms, look):
                return result
            raise Unavailable(
                f"too few holders of {shard} answered{self._fellows.trouble(replica)}"
            )

    async def write(self, terms: Terms, changes: Sequence[Change]) -> Vector:
        """A glance shows only that its caller reaches a quorum, and a commit cannot be undone."""
        replica = self._site.shelf.get(terms.shard)
        if replica and replica.settled and (view := replica.view) and _is_possible(terms, view):
            needed = (terms.quorum or majority(view.size)) - 1
            with redirecting():
                if not await self._fellows.are_in_touch(terms.shard, view, needed):
                    raise Unavailable(f"too few holders of {terms.shard} answered")
        return await self.commit(terms, changes)

    async def commit(
        self, terms: Terms, changes: Sequence[Change], on_commit: Callable[[], None] | None = None
    ) -> Vector:
        with redirecting():
            replica = self._site.shelf.get(terms.shard)
            if not (replica and replica.settled and _is_possible(terms, replica.view)):
                replica = await self.mustered(terms, Aim.WRITE)
            assert replica, "there is a view now"
            await self.catch_up(replica, needed_by(changes, terms.needs))
            await self._catalog.mark_written(terms.shard)
            write = await replica.write(changes)
        if on_commit:
            on_commit()
        try:
            await self._confirm(replica, write, terms.quorum)
        except Closed:
            raise stopped_midway() from None
        return write.vector

    async def mustered(self, terms: Terms, aim: Aim) -> Replica | None:
        """Our replica, once it is in a fresh view. None if the shard was never written."""
        shard, site = terms.shard, self._site
        try:
            with trio.move_on_after(_MUSTERING) as patience:
                view = await self._holding.muster(shard, aim)
            if patience.cancelled_caught:
                raise Unavailable(f"{shard} is being copied to its new holders")
        except Unavailable:
            replica = site.shelf.get(shard)
            if terms.quorum == 1 and replica and replica.view:  # the caller asks for no more
                return replica
            raise
        if not view:
            if terms.needs:
                raise behind(shard)
            return None
        if site.me.id not in view.members or not (replica := site.shelf.get(shard)):
            raise Redirect(Elsewhere(f"{shard} has moved", view.holders))
        if not _is_possible(terms, view):
            raise beyond_all(terms.quorum or 0, view.size)
        return replica

    async def _read(
        self, replica: Replica, terms: Terms, look: Callable[[Rows], Seen]
    ) -> tuple[Seen, bool] | None:
        """Learn what a quorum has, look, and make sure that a quorum has what was seen."""
        if not (view := replica.view) or not (replica.settled or terms.quorum == 1):
            return None
        others, needed = self._fellows.of(view), (terms.quorum or majority(view.size)) - 1
        vectors: dict[Id, Vector] = {}

        async def learn(holder: Contact, on_overdue: OnOverdue) -> bool:
            if position := await self._fellows.sync(
                Sync(terms.shard, view.id, {}), holder, on_overdue
            ):
                vectors[holder.id] = position.vector
                return await self._site.copier.catch_up(replica, holder, position.vector)
            return False

        if not await gather(others, needed, learn, self._site.start):
            return None
        await self.catch_up(replica, terms.needs)
        result = await replica.run(look)
        stale = [h for h in others if h.id not in vectors or not covers(vectors[h.id], result.seen)]
        stale.sort(key=lambda holder: holder.id not in vectors)
        repair = functools.partial(self._fellows.update, Sync(terms.shard, view.id, result.seen))
        if not await gather(stale, needed - (len(others) - len(stale)), repair, self._site.start):
            return None
        return result, view.blind

    async def _confirm(self, replica: Replica, write: Write, quorum: int | None) -> None:
        """Follow the shard into later views if need be: they start from a copy of our replica."""
        view, deadline = replica.view, trio.current_time() + _CONFIRMING
        assert view, "it was in one when it wrote"
        while True:
            ours = replica.is_settled_in(view.id) or quorum == 1
            needed = (quorum or majority(view.size)) - ours
            request = Sync(replica.shard, view.id, write.vector, write)
            if await self._fellows.update_all(request, self._fellows.of(view), needed):
                return
            if trio.current_time() > deadline:
                raise Unavailable(
                    f"the write did not reach a quorum of {replica.shard}, "
                    f"but may still take effect{self._fellows.trouble(replica)}"
                )
            former = view
            with contextlib.suppress(Unavailable), trio.move_on_after(_MUSTERING):
                view = await self._holding.muster(replica.shard) or view
            if view == former:
                await trio.sleep(jittered(self._site.router.random, _PAUSE))

    async def catch_up(self, replica: Replica, needs: Vector) -> None:
        async def pull(holder: Contact, _: OnOverdue) -> bool:
            return await self._site.copier.catch_up(replica, holder, needs)

        if not covers(replica.vector, needs):
            others = self._fellows.of(replica.view) if replica.view else []
            if not await gather(others, 1, pull, self._site.start, ask_all=True):
                self._doubt(replica.shard)
                raise behind(replica.shard)


def _is_possible(terms: Terms, view: View | None) -> bool:
    return view is not None and (terms.quorum or 0) <= view.size
