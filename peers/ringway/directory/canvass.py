"""Putting one question to the hosts that hold a place, and gathering their replies."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Protocol, TypeVar

import trio

from ringway.directory.protocol import COPIES, RENEWAL, SETTLING, Standing, key_of
from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Busy, Calls, Closed, Contact, OnOverdue
from ringway_overlay.routing import Router
from ringway_overlay.world import Signal, open_background

_LEAST_PATIENCE = 0.25
_JUST_NOW = 0.25  # holders that were found so lately would only be found again


class _Reply(Protocol):
    @property
    def standing(self) -> Standing: ...


Reply = TypeVar("Reply", bound=_Reply)
Question = Callable[[Contact, OnOverdue], Awaitable[Reply]]


class _Known(NamedTuple):
    holders: list[Contact]
    as_of: float  # when they were found, or last named no other


class Instant(NamedTuple):
    """A time by both clocks: while a machine is suspended, only its uptime goes on."""

    monotonic: float
    uptime: float


@dataclass
class Context:
    """What all of a peer's dealings with the directory share."""

    calls: Calls
    router: Router
    nursery: trio.Nursery
    wall_time: Callable[[], float]
    uptime: Callable[[], float]
    known: dict[int, _Known] = field(default_factory=dict)  # by place

    def check_open(self) -> None:
        if self.nursery.cancel_scope.cancel_called:
            raise Closed()

    def now(self) -> Instant:
        return Instant(trio.current_time(), self.uptime())

    def time_since(self, then: Instant) -> float:
        return max(trio.current_time() - then.monotonic, self.uptime() - then.uptime)


class Canvass(Generic[Reply]):
    def __init__(self, context: Context, place: int, question: Question[Reply]) -> None:
        self.busy: Busy | None = None  # what a holder last said, if it was that
        self._context = context
        self._place = place
        self._question = question

    async def ask_first(self, width: int) -> tuple[list[Id], dict[Id, Reply]]:
        """Ask the hosts that rank first. The last known holders do, if they name no other.

        Only lately known ones: a partition may since have left the others in another overlay.
        """
        place, known, began = self._place, self._context.known, trio.current_time()
        holders, as_of = known.get(place, _Known([], -math.inf))
        if width == COPIES and began < as_of + SETTLING:
            replies = await self._ask(holders)
            rivals = {rival for reply in replies.values() for rival in reply.standing.rivals}
            if len(replies) == len(holders):
                if is_undisputed := rivals <= replies.keys():
                    known[place] = _Known(holders, began)
                # Where lookups outlast a reading's use, only the round after one can settle.
                if is_undisputed or began < as_of + _JUST_NOW:
                    return [holder.id for holder in holders], replies
        async with open_background() as nursery:
            nursery.start_soon(self._keep_asking, holders)
            holders = await self._context.router.holders(key_of(place), width)
        replies = await self._ask(holders)
        if not any(reply.standing.cut_off for reply in replies.values()):
            known[place] = _Known(holders[:COPIES], trio.current_time())
        return [holder.id for holder in holders], replies

    async def is_cut_off(self, replies: dict[Id, Reply]) -> bool:
        """A host on its own is its own directory, where nobody else may be looking.

        It cannot tell whether the others live. A client of it can, by asking them.
        """
        router = self._context.router
        if router.cut_off or not all(reply.standing.cut_off for reply in replies.values()):
            return router.cut_off
        return bool(await self._ask([h for h in router.known_hosts() if h.id not in replies]))

    async def _keep_asking(self, holders: list[Contact]) -> None:
        """A slow lookup must not cost a lease the holders that remain, or that have restarted."""
        while True:
            await trio.sleep(RENEWAL / 2)
            await self._ask(holders)

    async def _ask(self, holders: list[Contact]) -> dict[Id, Reply]:
        """Gather replies, by rank, but stop waiting for a holder once it is overdue."""
        replies: dict[Id, Reply] = {}
        refusals: list[Error] = []
        awaited = {holder.id: False for holder in holders}  # and whether it is overdue
        changed = Signal()

        async def ask(holder: Contact) -> None:
            def on_overdue() -> None:
                awaited[holder.id] = True
                changed.notify()

            try:
                replies[holder.id] = await self._question(holder, on_overdue)
            except Busy as error:
                self.busy = error
            except Unavailable:
                pass
            except Error as refusal:
                refusals.append(refusal)
            finally:
                del awaited[holder.id]
                changed.notify()

        await trio.lowlevel.checkpoint_if_cancelled()
        self._context.check_open()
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
        return {holder.id: replies[holder.id] for holder in holders if holder.id in replies}
