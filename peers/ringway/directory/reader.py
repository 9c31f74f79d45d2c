"""Reading one slot round after round, and knowing when no live lease can have been missed.

A round puts one request to the slot's holders, and needs replies from a majority. The reader is
settled after a round that `quorum` finds complete, or after it has read for as long as owners take
to renew. It stays settled only while its rounds keep coming.
"""

import math
from collections.abc import Awaitable, Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

import trio

from ringway.directory import quorum
from ringway.directory.protocol import (
    DIRECTORY_TIMEOUT,
    HOLDERS,
    RENEWAL_INTERVAL,
    SETTLING_TIME,
    HolderStatus,
    key_of,
)
from ringway.directory.quorum import Completeness
from ringway.service import PeerContext
from ringway_overlay.errors import Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.limits import Busy
from ringway_overlay.link import Contact, OnOverdue
from ringway_overlay.tasks import EndpointClosed, FanOut, for_each, jittered, open_background

_WIDTHS = (HOLDERS, 12, 48)  # how many hosts to ask in turn, while too few of them are warm
_WIDENING_TIMEOUT = SETTLING_TIME - 1  # for wider reads, so that the narrow one is still fresh
_RETRY_INTERVAL = 0.5  # between rounds, after one that failed or did not settle
MIN_REPLY_WAIT = 0.25  # for a holder, even if its reply is overdue before that
_MIN_LOOKUP_INTERVAL = 0.25  # holders that were found so lately would only be found again


class _HasStatus(Protocol):
    @property
    def status(self) -> HolderStatus: ...


Reply = TypeVar("Reply", bound=_HasStatus)
AskHolder = Callable[[Contact, OnOverdue], Awaitable[Reply]]


class CachedHolders(NamedTuple):
    holders: list[Contact]
    as_of: float  # when they were found, or last named no other

    @property
    def ids(self) -> frozenset[Id]:
        return frozenset(holder.id for holder in self.holders)


class ClockReading(NamedTuple):
    """A time by both clocks: while a machine is suspended, only its uptime goes on."""

    monotonic: float
    uptime: float


class DirectoryContext:
    """What a peer's leases and searches share."""

    def __init__(self, peer: PeerContext) -> None:
        self.rpc, self.router, self.nursery = peer.rpc, peer.router, peer.nursery
        self.wall_time, self.uptime = peer.world.wall_time, peer.world.uptime
        self.require_open = peer.require_open
        self.known: dict[int, CachedHolders] = {}  # by slot

    def now(self) -> ClockReading:
        return ClockReading(trio.current_time(), self.uptime())

    def time_since(self, then: ClockReading) -> float:
        return max(trio.current_time() - then.monotonic, self.uptime() - then.uptime)


class HolderQuery(Generic[Reply]):
    """Finds a slot's holders, and puts one request to each of them."""

    def __init__(self, context: DirectoryContext, slot: int, request: AskHolder[Reply]) -> None:
        self.busy: Busy | None = None  # a holder's refusal for load, which explains a failed round
        self._context = context
        self._slot = slot
        self._request = request

    async def ask_first(self, width: int) -> tuple[list[Id], dict[Id, Reply]]:
        """Ask the `width` hosts that rank first. Return their ids by rank, and their replies.

        The cached holders save a lookup, if they all answer and name no other contender. The cache
        is short-lived, since a partition may have left older holders in another overlay.
        """
        slot, known, began = self._slot, self._context.known, trio.current_time()
        holders, as_of = known.get(slot, CachedHolders([], -math.inf))
        if width == HOLDERS and began < as_of + SETTLING_TIME:
            replies = await self._ask(holders)
            contenders = {host for reply in replies.values() for host in reply.status.contenders}
            if len(replies) == len(holders):
                if is_undisputed := contenders <= replies.keys():
                    known[slot] = CachedHolders(holders, began)
                # Where a lookup is slower than the settling time, only the next round can settle.
                if is_undisputed or began < as_of + _MIN_LOOKUP_INTERVAL:
                    return [holder.id for holder in holders], replies
        async with open_background() as nursery:
            nursery.start_soon(self._keep_asking, holders)
            holders = await self._context.router.holders(key_of(slot), width)
        replies = await self._ask(holders)
        if not any(reply.status.cut_off for reply in replies.values()):
            known[slot] = CachedHolders(holders[:HOLDERS], trio.current_time())
        return [holder.id for holder in holders], replies

    async def is_cut_off(self, replies: dict[Id, Reply]) -> bool:
        """Whether the replies are from a host that is alone, where nobody else may be looking.

        Such a host cannot tell whether the others live. Its client can, by asking them.
        """
        router = self._context.router
        if router.cut_off or not all(reply.status.cut_off for reply in replies.values()):
            return router.cut_off
        return bool(await self._ask([h for h in router.known_hosts() if h.id not in replies]))

    async def _keep_asking(self, holders: list[Contact]) -> None:
        """Go on renewing at the old holders, so that a slow lookup does not cost a lease."""
        while True:
            await trio.sleep(RENEWAL_INTERVAL / 2)
            await self._ask(holders)

    async def _ask(self, holders: list[Contact]) -> dict[Id, Reply]:
        """Gather replies, by rank, but stop waiting for a holder once it is overdue."""
        await trio.lowlevel.checkpoint_if_cancelled()
        self._context.require_open()
        # The requests outlive the round: a far holder's handshake must get to finish.
        fan_out = FanOut(self._context.nursery.start_soon, self._ask_one, ignore=Unavailable)
        for holder in holders:
            fan_out.ask(holder)
        enough = trio.current_time() + MIN_REPLY_WAIT
        while fan_out.prompt:
            await fan_out.changed()
        with trio.move_on_at(enough):
            while fan_out.pending:
                await fan_out.changed()
        if 2 * len(fan_out.errors) > len(holders):
            raise fan_out.errors[0]
        return {each.id: fan_out.answers[each] for each in holders if each in fan_out.answers}

    async def _ask_one(self, holder: Contact, on_overdue: OnOverdue) -> Reply:
        try:
            return await self._request(holder, on_overdue)
        except Busy as error:
            self.busy = error
            raise


class QuorumReader(Generic[Reply]):
    """The rounds of one reader in one slot. The caller alternates `ask` and `pause`."""

    def __init__(
        self,
        context: DirectoryContext,
        slot: int,
        request: AskHolder[Reply],
        on_alone: Callable[[Id], Awaitable[None]] | None = None,
    ) -> None:
        """`on_alone` is awaited before a round counts that reached only a host that is alone."""
        self.as_of = -math.inf  # when the last round that reached a majority began
        self.complete = False  # whether that round alone must have found every live lease
        self.merging = False  # whether it found that a partition is ending
        self._query = HolderQuery(context, slot, request)
        self._on_alone = on_alone
        self._router = context.router
        self._wall_time = context.wall_time
        self._as_of_by_wall = -math.inf
        self._began = -math.inf
        self._settled = False
        self._settles_at = math.inf  # even if no reading is complete
        self._last_cut_off = -math.inf
        self._alone_since = math.inf  # since when rounds reach only a host that is cut off

    @property
    def settled(self) -> bool:
        """Whether each live lease has been found, or else will find us before it relies on that."""
        return self._settled and self._is_fresh() and not self._router.cut_off

    async def ask(self) -> list[Reply]:
        """One round's replies, by rank. They are from a majority of the holders, or it raises."""
        self._began = began = trio.current_time()
        began_by_wall = self._wall_time()
        self._settled = self.settled  # once stale, it takes a new complete reading or wait
        if not self._is_fresh():
            self._settles_at = math.inf
        with trio.CancelScope() as widening:
            for width in _WIDTHS:
                ranked, replies = await self._query.ask_first(width)
                statuses = {host: reply.status for host, reply in replies.items()}
                reading = quorum.assess(ranked, statuses, all_hosts=len(ranked) < width)
                if reading is not Completeness.TOO_NARROW or self._settled:
                    break
                widening.deadline = began + _WIDENING_TIMEOUT
        if not quorum.has_majority(ranked, statuses):
            raise self._query.busy or Unavailable("too few of the directory's holders answered")
        self._query.busy = None
        if await self._query.is_cut_off(replies):
            self._last_cut_off = trio.current_time()
            self._settled, self._settles_at = False, math.inf
            raise Unavailable("the only host in reach has lost contact with all the others")
        is_alone = all(status.cut_off for status in statuses.values())
        self._alone_since = min(self._alone_since, began) if is_alone else math.inf
        # For the settling time, a reader relies only on leases that the other hosts have too.
        is_relied_on = reading is Completeness.COMPLETE or began > self._alone_since + SETTLING_TIME
        if self._on_alone and is_alone and is_relied_on:
            await for_each(statuses, self._on_alone)
        # Routing takes a moment to heal, and until then may name the wrong holders.
        has_healed = began > self._last_cut_off + SETTLING_TIME
        self.complete = has_healed and reading is Completeness.COMPLETE
        self.merging = quorum.is_merging(statuses)
        renewed_by = trio.current_time() + quorum.time_to_renew(ranked, statuses)
        self._settles_at = min(self._settles_at, renewed_by)
        self._settled |= self.complete or began > self._settles_at
        self.as_of, self._as_of_by_wall = began, began_by_wall
        return list(replies.values())

    def confirm(self, began: float, began_by_wall: float) -> None:
        """A heartbeat has stood for a complete round."""
        self.as_of, self._as_of_by_wall = began, began_by_wall

    async def pause(self, error: Exception | None) -> None:
        """Until the next round, which comes sooner if it may do better than the last."""
        hurried = isinstance(error, Unavailable) or not (error or self._settled)
        interval = jittered(self._router.random, _RETRY_INTERVAL) if hurried else RENEWAL_INTERVAL
        await trio.sleep_until(self._began + interval)

    def _is_fresh(self) -> bool:
        """By both clocks: while a machine is suspended, only the wall clock goes on."""
        age = max(trio.current_time() - self.as_of, self._wall_time() - self._as_of_by_wall)
        return age < SETTLING_TIME


async def read_in_full(
    context: DirectoryContext,
    slot: int,
    request: AskHolder[Reply],
    on_doubtful: Callable[[list[Reply]], None] = lambda _: None,
) -> list[Reply]:
    """Replies from enough of a slot's holders that every live lease is in one of them."""
    reader = QuorumReader(context, slot, request)
    failure: Unavailable | None = None
    with trio.move_on_after(DIRECTORY_TIMEOUT):
        while True:
            try:
                replies, failure = await reader.ask(), None
                if reader.settled:
                    return replies
                on_doubtful(replies)
            except EndpointClosed:
                raise
            except Unavailable as error:
                failure = error
            await reader.pause(failure)
    raise Unavailable(f"the directory cannot be read in full{f': {failure}' if failure else ''}")
