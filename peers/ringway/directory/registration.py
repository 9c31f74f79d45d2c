"""Keeping one lease registered at one place, round after round."""

import math
from collections.abc import Callable

import trio

from ringway.directory import quorum
from ringway.directory.canvass import Canvass
from ringway.directory.protocol import (
    COPIES,
    LIFETIME,
    RENEWAL,
    SETTLING,
    LeaseKey,
    Listing,
    Registered,
)
from ringway.directory.quorum import Reading
from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.routing import Router

_WIDTHS = (COPIES, 12, 48)  # how many hosts to ask, while they are all newcomers
_RETRY = 0.5


class Registration:
    def __init__(self, canvass: Canvass, router: Router) -> None:
        self.matches: dict[LeaseKey, Listing] = {}
        self.as_of = -math.inf  # when the last round that stored the lease began
        self.stored_since = math.inf  # with no lapse between
        self.error: Error | None = None  # of the last round
        self.canvass = canvass
        self._router = router
        self._last_listed: dict[LeaseKey, float] = {}
        self._settled = False
        self._settles_at = math.inf  # even if no reading is complete
        self._last_cut_off = -math.inf

    @property
    def settled(self) -> bool:
        """Whether each live match has been found, or else will find us before it relies on that."""
        fresh = trio.current_time() < self.as_of + SETTLING
        return self._settled and fresh and not self._router.cut_off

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

    async def _round(self, began: float) -> None:
        self._settled = self.settled  # once stale, it has to be earned again
        if began > self.as_of + SETTLING:
            self._settles_at = math.inf
        for width in _WIDTHS:
            ranked, replies = await self.canvass.register(width)
            reading = quorum.assess(ranked, replies, all_hosts=len(ranked) < width)
            if reading is not Reading.TOO_NARROW or self._settled:
                break
        if not quorum.is_stored(ranked, replies):
            raise Unavailable("too few of the directory's holders answered")
        if await self.canvass.is_cut_off(replies):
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
        self._update_matches(replies, complete)

    def _update_matches(self, replies: dict[Id, Registered], complete: bool) -> None:
        now = trio.current_time()
        listed = {each.key: each for reply in replies.values() for each in reply.matches or ()}
        # Unless the reading is complete, a lease that is missing from it may still be alive.
        since = now if complete else now - LIFETIME
        kept = {key: time for key, time in self._last_listed.items() if time > since}
        self._last_listed = kept | dict.fromkeys(listed, now)
        self.matches = {key: self.matches[key] for key in kept} | listed
