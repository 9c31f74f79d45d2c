"""Keeping one lease registered at one place, round after round."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import trio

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


@dataclass(slots=True)
class _Copy:
    """What one holder last told us."""

    holder: Contact
    time: float
    version: int
    matches: list[Listing]


class Registration:
    def __init__(self, context: Context, side: Side, request: Register) -> None:
        self.matches: dict[LeaseKey, Listing] = {}
        self.as_of = -math.inf  # when the last round that stored the lease began
        self.stored_since = math.inf  # with no lapse between
        self.settled = False  # since then, every live match has been found or has found us
        self.error: Error | None = None  # of the last round
        self._context = context
        self._side = side
        self._request = request
        self._copies: dict[Id, _Copy] = {}

    async def run(self, on_round: Callable[[], None]) -> None:
        while True:
            began = trio.current_time()
            try:
                await self._round(began)
                self.error = None
            except Error as error:
                self.error = error
            on_round()
            await trio.sleep_until(began + (RENEWAL if self.settled and not self.error else _RETRY))

    def withdraw(self) -> None:
        async def tell(holder: Contact) -> None:
            with contextlib.suppress(Error):
                request = Withdraw(self._request.place, self._request.number)
                await self._context.calls.call(holder, self._side.withdraw, request)

        for copy in self._copies.values():
            self._context.nursery.start_soon(tell, copy.holder)

    async def _round(self, began: float) -> None:
        needs_all = not self.settled or began > self.as_of + LIFETIME
        for width in _WIDTHS:
            ranked, replies = await self._register(width)
            reading = quorum.assess(ranked, replies, all_hosts=len(ranked) < width)
            if reading is not Reading.TOO_NARROW or not needs_all:
                break
        if not quorum.is_stored(ranked, replies):
            raise Unavailable("too few of the directory's holders answered")
        now = trio.current_time()
        if now > self.as_of + LIFETIME:
            self.stored_since, self.settled = now, False
        complete = reading is Reading.COMPLETE
        self.settled |= complete or began > self.stored_since + SETTLING
        self.as_of = began
        self._copies = {id: c for id, c in self._copies.items() if c.time > now - LIFETIME}
        # After a doubtful reading, a lease that is missing may still be alive.
        copies = (c for id, c in self._copies.items() if id in replies or not complete)
        self.matches = {listing.key: listing for copy in copies for listing in copy.matches}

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
        if len(refusals) > len(replies):
            raise refusals[0]
        return dict(replies)

    async def _register_at(self, holder: Contact, on_overdue: Callable[[], None]) -> Registered:
        copy, ours = self._copies.get(holder.id), self._request
        request = Register(ours.place, ours.number, ours.content, copy.version if copy else 0)
        reply = await self._context.calls.call(holder, self._side.register, request, on_overdue)
        matches = copy.matches if copy and reply.matches is None else reply.matches
        self._copies[holder.id] = _Copy(holder, trio.current_time(), reply.version, matches or [])
        return reply
