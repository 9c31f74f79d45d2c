"""Finding the leases that match, without holding one."""

import math
from collections.abc import Callable

import trio
from msgspec.structs import replace

from ringway.directory.protocol import LEASE_TTL, Find, FindReply, LeaseKey, Listing, SearchableKind
from ringway.directory.reader import DirectoryContext, read_in_full
from ringway_overlay.errors import Error
from ringway_overlay.link import Contact, OnOverdue, Via
from ringway_overlay.tasks import jittered

_REREAD_INTERVAL = 0.5  # between readings, while leases may be on their way to new holders


class LeaseSearch:
    """The listings that match one query, which are read again only on `refresh`.

    Readings are numbered by `begun` and `finished`. A reading that has finished without an error
    has found every lease that was stored before it began.
    """

    def __init__(self, context: DirectoryContext, kind: SearchableKind, request: Find) -> None:
        self.listings: dict[LeaseKey, Listing] = {}
        self.begun = self.finished = 0
        self.error: Error | None = None  # of the last reading, which then removed no listing
        self.watchers: dict[object, Callable[[], None]] = {}  # told of each round
        self._context = context
        self._kind = kind
        self._request = request
        self._last_began = -math.inf

    @property
    def is_reading(self) -> bool:
        return self.begun > self.finished

    def refresh(self, max_age: float) -> None:
        """Begin a reading, unless one is under way or began within `max_age`."""
        self._context.require_open()
        if not self.is_reading and trio.current_time() >= self._last_began + max_age:
            self.begun += 1
            self._last_began = trio.current_time()
            self._context.nursery.start_soon(self._read)

    async def _read(self) -> None:
        try:
            self.listings, self.error = _listed(await self._read_until_sure()), None
        except Error as error:
            self.error = error
        self.finished = self.begun
        self._notify()

    async def _read_until_sure(self) -> list[FindReply]:
        """Read in full, and do not find nothing merely because holders have died.

        A lease that lost its holders may reach the new ones late, since its owner must first find
        them. So an empty result waits until such a lease would have run out anyway.
        """
        context, slot = self._context, self._request.slot
        replies = await read_in_full(context, slot, self._ask, self._add)
        with trio.move_on_after(LEASE_TTL):
            while not _listed(replies) and _may_have_lost_leases(replies):
                await trio.sleep(jittered(context.router.random, _REREAD_INTERVAL))
                replies = await read_in_full(context, slot, self._ask, self._add)
        return replies

    async def _ask(self, holder: Contact, on_overdue: OnOverdue) -> FindReply:
        seen = await self._context.rpc.call(holder, self._kind.find, self._request, on_overdue)
        return replace(seen, listings=[each.read_at(Via.of(holder)) for each in seen.listings])

    def _add(self, replies: list[FindReply]) -> None:
        """What a doubtful round has found is of use at once."""
        self.listings |= _listed(replies)
        self._notify()

    def _notify(self) -> None:
        for watcher in list(self.watchers.values()):
            watcher()


def _listed(replies: list[FindReply]) -> dict[LeaseKey, Listing]:
    return {listing.key: listing for each in replies for listing in each.listings}


def _may_have_lost_leases(replies: list[FindReply]) -> bool:
    """Each lease was stored at two hosts or more, so it survives the loss of one."""
    return len({host for each in replies for host in each.lost}) > 1
