"""Between the holders of a shard: learning where the others stand, and bringing them up to date."""

import contextlib
from collections.abc import Awaitable, Callable

import trio

from ringway.placement import View, gather
from ringway.store.hosting.protocol import SYNC, Position, Sync
from ringway.store.hosting.site import Site
from ringway.store.shard import Replica, ShardId, covers
from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Asked, Contact, OnOverdue, Remote, Unanswered, Unreachable

_PROMPT = 0.005  # beyond a round trip: an answer that takes longer is waiting for a disk
_LATELY = 2.0
_ASKING = 5.0


class Fellows:
    def __init__(self, site: Site, doubt: Callable[[ShardId], None]) -> None:
        self._site = site
        self._doubt = doubt
        self._troubles: dict[Id, str] = {}  # with which holders last failed, though they answered
        site.calls.serve(SYNC, self._on_sync)

    def of(self, view: View) -> list[Contact]:
        """The nearest first. Those that are known to be dead are left out."""
        router, me = self._site.router, self._site.me.id
        alive = [h for h in view.holders if h.id != me and not router.is_dead(h.id)]
        return sorted(alive, key=lambda holder: router.round_trip(holder.id))

    def trouble(self, replica: Replica) -> str:
        """To end the text of an error with."""
        members = replica.view.members if replica.view else []
        return "".join(self._troubles.get(holder, "") for holder in members)

    async def are_in_touch(self, shard: ShardId, view: View, needed: int) -> bool:
        """Whether so many have lately been heard from, or else answer now."""
        site, since = self._site, trio.current_time() - _LATELY

        async def answers(holder: Contact, on_overdue: OnOverdue) -> bool:
            return await self.sync(Sync(shard, view.id, {}), holder, on_overdue) is not None

        heard = [h for h in view.members if h != site.me.id and site.router.last_heard(h) > since]
        if len(heard) >= needed:
            return True
        with trio.move_on_after(_ASKING):
            return await gather(self.of(view), needed, answers, site.start)
        return False

    async def sync(self, request: Sync, holder: Contact, on_overdue: OnOverdue) -> Position | None:
        """None unless it answers from within the view."""
        position = None
        try:
            position = await self._site.call(holder, SYNC, request, on_overdue)
        except Unreachable:
            self._troubles.pop(holder.id, None)
        except Unavailable as error:
            self._troubles[holder.id] = f"; host {holder} said: {error}"
        if position and request.needs:
            self._troubles.pop(holder.id, None)
        if position and position.in_view:
            return position
        self._doubt(request.shard)
        return None

    async def update(self, request: Sync, holder: Contact, on_overdue: OnOverdue) -> bool:
        return _is_met(request, await self.sync(request, holder, on_overdue))

    async def update_all(self, request: Sync, holders: list[Contact], needed: int) -> bool:
        """Whether so many take it. Only holders that are slow to answer get a task each."""
        site = self._site
        asked = {holder.id: site.calls.ask(holder.id, SYNC, request) for holder in holders}

        async def has_answered(holder: Contact) -> bool:
            met = await _confirms(asked[holder.id], request)
            if met:
                self._troubles.pop(holder.id, None)
            return met

        async def insist(holder: Contact, on_overdue: OnOverdue) -> bool:
            return await has_answered(holder) or await self.update(request, holder, on_overdue)

        rest = list(holders)
        if holders and all(asked.values()):
            with trio.move_on_after(site.router.round_trip(holders[0].id) + _PROMPT):
                while rest and (needed > 0 or _is_in(asked[rest[0].id])):
                    if not await has_answered(rest[0]):
                        break
                    needed, rest = needed - 1, rest[1:]
        if not rest:
            return needed <= 0
        return await gather(rest, needed, insist, site.start, ask_all=True)

    def _on_sync(self, coordinator: Remote, request: Sync) -> Position | Awaitable[Position]:
        async def once_taken(replica: Replica) -> Position:
            if request.write:
                await replica.apply(request.write)
            await self._site.copier.catch_up(replica, coordinator.contact, request.needs)
            return Position(replica.is_settled_in(request.view), replica.vector)

        if not (replica := self._site.shelf.get(request.shard)):
            return Position(in_view=False, vector={})
        if request.write:
            replica.try_to_apply(request.write)
        if covers(replica.vector, request.needs):
            return Position(replica.is_settled_in(request.view), replica.vector)
        return once_taken(replica)


def _is_met(request: Sync, position: Position | None) -> bool:
    return position is not None and position.in_view and covers(position.vector, request.needs)


def _is_in(asked: Asked[Position] | None) -> bool:
    return asked is not None and asked.answer is not None


async def _confirms(asked: Asked[Position] | None, request: Sync) -> bool:
    """Whatever else comes of the question, a call is to find out why."""
    with contextlib.suppress(Unanswered, Error):
        return asked is not None and _is_met(request, await asked.reply())
    return False
