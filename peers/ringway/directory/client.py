"""The directory, as a service uses it.

Reading all of one side's leases, without holding a lease oneself.
"""

from collections.abc import Callable, Sequence

import trio

from ringway.directory.lease import Lease, SlotRegistration
from ringway.directory.protocol import (
    SLOTS,
    Find,
    Inspect,
    InspectReply,
    LeaseKey,
    LeaseKind,
    NamedListing,
    Register,
    SearchableKind,
)
from ringway.directory.reader import DirectoryContext, read_in_full
from ringway.directory.search import LeaseSearch
from ringway.directory.server import DirectoryServer
from ringway_overlay.link import Contact, OnOverdue
from ringway_overlay.routing import Router
from ringway_overlay.rpc import Rpc
from ringway_overlay.tasks import open_nursery
from ringway_overlay.world import World


async def _list_all(context: DirectoryContext, kind: LeaseKind) -> list[NamedListing]:
    found: dict[
        LeaseKey, NamedListing
    ] = {}  # a lease may be at several places, and at several holders

    async def read(slot: int) -> None:
        async def inspect(holder: Contact, on_overdue: OnOverdue) -> InspectReply:
            return await context.rpc.call(holder, kind.inspect, Inspect(slot), on_overdue)

        for inventory in await read_in_full(context, slot, inspect):
            found.update((holding.listing.key, holding) for holding in inventory.listings)

    async with open_nursery() as nursery:
        for slot in range(SLOTS):
            nursery.start_soon(read, slot)
    return list(found.values())


class Directory:
    def __init__(self, rpc: Rpc, router: Router, world: World, nursery: trio.Nursery) -> None:
        self._context = DirectoryContext(rpc, router, nursery, world.wall_time, world.uptime)
        self._random = world.random
        self.server: DirectoryServer | None = None  # a host's share of the leases

    def lease(
        self, kind: LeaseKind, slots: Sequence[int], content: bytes, on_round: Callable[[], None]
    ) -> Lease:
        """Start to register, and renew until the lease is closed."""
        context = self._context
        context.check_open()
        number = self._random.getrandbits(62)
        requests = (Register(slot, number, content) for slot in slots)
        lease = Lease(number, [SlotRegistration(context, kind, request) for request in requests])
        context.nursery.start_soon(lease.run, on_round)
        return lease

    def search(self, kind: SearchableKind, slot: int, content: bytes) -> LeaseSearch:
        return LeaseSearch(self._context, kind, Find(slot, content))

    async def list_all(self, kind: LeaseKind) -> list[NamedListing]:
        """Each of a side's live leases, once, or else `Unavailable`. Needs the right `inspect`."""
        self._context.check_open()
        return await _list_all(self._context, kind)
