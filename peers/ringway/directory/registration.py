"""Keeping one lease registered at one place, and knowing when it has lapsed there.

A lease has lapsed if most of the place's holders were without it at a time when the other side
could rely on them. Our own clocks cannot settle that: a paused virtual machine's stand still, and
a renewal whose reply was slow has still renewed the lease. So each holder says whether it has kept
the lease since its last reply.

A holder that has not kept it may just be new, which readers allow for. It counts as a witness of a
lapse only if the lease reached it late: see `_has_gone_without`.
"""

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

import trio
from msgspec.structs import replace

from ringway.directory.canvass import Context, Instant
from ringway.directory.matches import Matches, Mirror
from ringway.directory.protocol import (
    COPIES,
    LIFETIME,
    SETTLING,
    LeaseKey,
    Register,
    Registered,
    Side,
    Standing,
    Version,
    Withdraw,
)
from ringway.directory.rounds import Rounds
from ringway_overlay.errors import Error
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, OnOverdue, Via

_LONGEST_MERGE = SETTLING + LIFETIME  # for which a place's holders may change as a partition ends


class Lapse(NamedTuple):
    """A time in which the other side may have looked for a lease and not found it."""

    began: float  # at the earliest
    ended: float


class _Copy(NamedTuple):
    """The lease at one holder, as of that holder's last reply."""

    holder: Contact
    asked: Instant
    stored_at: Version | None
    is_new: bool  # the holder did not have it before this request
    standing: Standing
    mirror: Mirror


class Registration:
    def __init__(self, context: Context, side: Side, request: Register) -> None:
        self.rounds = Rounds(context, request.place, self._register_at)
        self.matches = Matches()
        self.lapse: Lapse | None = None  # the first that is yet to be reported
        self.error: Error | None = None  # of the last round
        self._context = context
        self._side = side
        self._request = request
        self._copies: dict[Id, _Copy] = {}
        self._witnesses: set[Id] = set()  # holders that have gone without the lease
        self._renewed: Instant | None = None  # when the last majority was asked
        self._confirmed = -math.inf  # when that majority had answered
        self._lapse_reported = -math.inf

    @property
    def is_overdue(self) -> bool:
        """Whether the lease may have run out since a majority last renewed it."""
        return self._renewed is not None and self._context.time_since(self._renewed) > LIFETIME

    def is_confirmed_since(self, time: float) -> bool:
        return self._confirmed >= time and not self.is_overdue

    def forget_lapse(self) -> None:
        """The lease has reported a lapse, here or at another of its places."""
        self.lapse, self._lapse_reported = None, trio.current_time()
        self._witnesses.clear()

    async def run(self, on_round: Callable[[list[LeaseKey]], None]) -> None:
        """`on_round` is given the keys of the matches that may have changed."""
        while True:
            try:
                touched, self.error = await self._renew(), None
            except Error as error:
                touched, self.error = [], error
            on_round(touched)
            await self.rounds.pause(self.error)

    def withdraw(self) -> None:
        async def tell(holder: Contact) -> None:
            with contextlib.suppress(Error):
                request = Withdraw(self._request.place, self._request.number)
                await self._context.calls.call(holder, self._side.withdraw, request)

        for copy in self._copies.values():
            self._context.nursery.start_soon(tell, copy.holder)

    async def _renew(self) -> list[LeaseKey]:
        copies, now = await self.rounds.ask(), trio.current_time()
        if self._renewed and self._shows_lapse(copies):
            self.lapse = self.lapse or Lapse(self._renewed.monotonic, now)
        if not self.rounds.merging:  # a merge may bring its witnesses a round apart
            self._witnesses.clear()
        self._renewed, self._confirmed = min(copy.asked for copy in copies), now
        oldest = self._renewed.monotonic - LIFETIME
        self._copies = {id: c for id, c in self._copies.items() if c.asked.monotonic > oldest}
        mirrors = [copy.mirror for copy in copies]
        return self.matches.merge(mirrors, now, complete=self.rounds.complete)

    def _shows_lapse(self, copies: list[_Copy]) -> bool:
        if self.rounds.complete and all(copy.is_new for copy in copies):
            return True  # a reading that finds every live lease would not have found this one
        holders = copies[:COPIES]
        without = sum(copy.holder.id in self._witnesses for copy in holders)
        kept = len(holders) - without
        # A tie rests on a holder that is silent, whose copy has run out if the lease is overdue.
        return without > kept or (without == kept and self.is_overdue)

    async def _register_at(self, holder: Contact, on_overdue: OnOverdue) -> _Copy:
        """Calls to one holder may overlap, so a reply goes to the mirror that its request named."""
        context, last = self._context, self._copies.get(holder.id)
        seen, asked = last.mirror.version if last else None, context.now()
        request = replace(self._request, seen=seen, patron=context.router.patron())
        reply = await context.calls.call(holder, self._side.register, request, on_overdue)
        epoch = reply.update.version.epoch
        mirror = last.mirror if last and last.mirror.version.epoch == epoch else Mirror(epoch)
        listings = tuple(each.read_at(Via.of(holder)) for each in reply.update.listings)
        mirror.apply(replace(reply.update, listings=listings))
        if self._renewed and self._has_gone_without(last, reply, self._renewed):
            self._witnesses.add(holder.id)
        is_new = not last or last.stored_at != reply.stored_at
        copy = _Copy(holder, asked, reply.stored_at, is_new, reply.standing, mirror)
        self._copies[holder.id] = copy
        return copy

    def _has_gone_without(self, last: _Copy | None, reply: Registered, renewed: Instant) -> bool:
        """Whether a holder lacked the lease at a time when readers would not allow for that."""
        standing = reply.standing
        if last and reply.stored_at and last.stored_at == reply.stored_at:
            return standing.cut_off and self.is_overdue  # it kept the lease where nobody looks
        if self.is_overdue:
            return True
        if last and last.asked >= renewed and last.stored_at != reply.stored_at:
            # Unless it has restarted, the lease ran out there while both our clocks stood still.
            return last.mirror.version.epoch == reply.update.version.epoch
        # It was on the other side of a partition. One lapse covers all holders of one merge.
        is_reported = trio.current_time() < self._lapse_reported + _LONGEST_MERGE
        return standing.merging and standing.veteran and not is_reported
