"""Keeping one lease registered at one place, round after round."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import trio
from msgspec.structs import replace

from ringway.directory import quorum
from ringway.directory.protocol import (
    COPIES,
    LIFETIME,
    RENEWAL,
    SETTLING,
    LeaseKey,
    Listing,
    Register,
    Registered,
    Side,
    Withdraw,
    key_of,
)
from ringway.directory.quorum import Reading
from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Calls, Contact
from ringway_overlay.routing import Router
from ringway_overlay.world import Signal

_WIDTHS = (COPIES, 12, 48)  # how many hosts to ask, while they are all newcomers
_RETRY = 0.5
_LEAST_PATIENCE = 0.25


@dataclass
class Context:
    """What all registrations of a peer share."""

    calls: Calls
    router: Router
    nursery: trio.Nursery
    holders: dict[int, list[Contact]] = field(default_factory=dict)  # by place, as last found


class _Copy(NamedTuple):
    """What one holder last told us."""

    holder: Contact
    time: float
    reply: Registered


class Registration:
    def __init__(self, context: Context, side: Side, request: Register) -> None:
        self.matches: dict[LeaseKey, Listing] = {}
        self.as_of = -math.inf  # when the last round that stored the lease began
        self.stored_since = math.inf  # with no lapse between
        self.error: Error | None = None  # of the last round
        self._context = context
        self._side = side
        self._request = request
        self._copies: dict[Id, _Copy] = {}
        self._last_listed: dict[LeaseKey, float] = {}
        self._settled = False
        self._settles_at = math.inf  # even if no reading is complete
        self._last_cut_off = -math.inf

    @property
    def settled(self) -> bool:
        """Whether each live match has been found, or else will find us before it relies on that."""
        fresh = trio.current_time() < self.as_of + SETTLING
        return self._settled and fresh and not self._context.router.cut_off

    async def run(self, on_round: Callable[[], None]) -> None:
        while True:
            began = trio.current_time()
            try:
                await self._round(began)
                self.error = None
            except Error as error:
                self.error = error
            on_round()
            hurried = isinstance(self.error, Unavailable) or not (self.error or self._settled)
            await trio.sleep_until(began + (_RETRY if hurried else RENEWAL))

    def withdraw(self) -> None:
        async def tell(holder: Contact) -> None:
            with contextlib.suppress(Error):
                request = Withdraw(self._request.place, self._request.number)
                await self._context.calls.call(holder, self._side.withdraw, request)

        for copy in self._copies.values():
            self._context.nursery.start_soon(tell, copy.holder)

    async def _round(self, began: float) -> None:
        self._settled = self.settled  # once stale, it has to be earned again
        if began > self.as_of + SETTLING:
            self._settles_at = math.inf
        for width in _WIDTHS:
            ranked, replies = await self._register(width)
            reading = quorum.assess(ranked, replies, all_hosts=len(ranked) < width)
            if reading is not Reading.TOO_NARROW or self._settled:
                break
        if not quorum.is_stored(ranked, replies):
            raise Unavailable("too few of the directory's holders answered")
        if await self._is_cut_off(replies):
            self._last_cut_off = trio.current_time()
            self._settled, self._settles_at = False, math.inf
            raise Unavailable("the only host in reach has lost contact with all the others")
        now = trio.current_time()
        if now > self.as_of + LIFETIME:
            self.stored_since = now
        # Routing takes a moment to heal, and until then may name the wrong holders.
        complete = reading is Reading.COMPLETE and began > self._last_cut_off + SETTLING
        self._settles_at = min(self._settles_at, now + SETTLING)
        self._settled |= complete or began > self._settles_at
        self.as_of = began
        self._copies = {id: c for id, c in self._copies.items() if c.time > now - LIFETIME}
        self._update_matches(replies, complete)

    async def _is_cut_off(self, replies: dict[Id, Registered]) -> bool:
        """A host on its own is its own directory, where nobody else may be looking.

        It cannot tell whether the others live. A client of it can, by asking them.
        """
        router = self._context.router
        if router.cut_off or not any(reply.cut_off for reply in replies.values()):
            return router.cut_off
        return bool(await self._ask([h for h in router.known_hosts() if h.id not in replies]))

    def _update_matches(self, replies: dict[Id, Registered], complete: bool) -> None:
        now = trio.current_time()
        listed = {each.key: each for reply in replies.values() for each in reply.matches or ()}
        # Unless the reading is complete, a lease that is missing from it may still be alive.
        kept = (
            {} if complete else {k: t for k, t in self._last_listed.items() if t > now - LIFETIME}
        )
        self._last_listed = kept | dict.fromkeys(listed, now)
        self.matches = {key: self.matches[key] for key in kept} | listed

    async def _register(self, width: int) -> tuple[list[Id], dict[Id, Registered]]:
        """Ask the hosts that rank first. The last known holders do, if they name no other."""
        place, known = self._request.place, self._context.holders
        if width == COPIES and (holders := known.get(place)):
            replies = await self._ask(holders)
            rivals = {rival for reply in replies.values() for rival in reply.rivals}
            if len(replies) == len(holders) and rivals <= replies.keys():
                return [holder.id for holder in holders], replies
        holders = await self._context.router.holders(key_of(place), width)
        known[place] = holders[:COPIES]
        return [holder.id for holder in holders], await self._ask(holders)

    async def _ask(self, holders: list[Contact]) -> dict[Id, Registered]:
        """Gather replies, but stop waiting for a holder once it is overdue."""
        replies: dict[Id, Registered] = {}
        refusals: list[Error] = []
        awaited = {holder.id: False for holder in holders}  # and whether it is overdue
        changed = Signal()

        async def ask(holder: Contact) -> None:
            def on_overdue() -> None:
                awaited[holder.id] = True
                changed.notify()

            try:
                replies[holder.id] = await self._register_at(holder, on_overdue)
            except Unavailable:
                pass
            except Error as refusal:
                refusals.append(refusal)
            del awaited[holder.id]
            changed.notify()

        for holder in holders:
            # Not cancelled with the round: a far holder's handshake must get to finish.
            self._context.nursery.start_soon(ask, holder)
        enough = trio.current_time() + _LEAST_PATIENCE
        while not all(awaited.values()):
            await changed.wait()
        while awaited and trio.current_time() < enough:
            await changed.wait_at_most(enough - trio.current_time())
        if 2 * len(refusals) > len(holders):
            raise refusals[0]
        return dict(replies)

    async def _register_at(self, holder: Contact, on_overdue: Callable[[], None]) -> Registered:
        copy = self._copies.get(holder.id)
        request = replace(self._request, seen=copy.reply.version) if copy else self._request
        reply = await self._context.calls.call(holder, self._side.register, request, on_overdue)
        if copy and reply.matches is None:
            reply = replace(reply, matches=copy.reply.matches)
        self._copies[holder.id] = _Copy(holder, trio.current_time(), reply)
        return reply
