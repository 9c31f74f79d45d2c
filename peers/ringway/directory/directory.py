"""The directory, as a service uses it."""

from collections.abc import Callable, Sequence

import trio

from ringway.directory.canvass import Context
from ringway.directory.census import take_census
from ringway.directory.holder import Holder
from ringway.directory.lease import Lease
from ringway.directory.protocol import Find, Holding, Register, Side, SoughtSide
from ringway.directory.registration import Registration
from ringway.directory.search import Search
from ringway_overlay.link import Calls
from ringway_overlay.routing import Router
from ringway_overlay.world import World


class Directory:
    def __init__(self, calls: Calls, router: Router, world: World, nursery: trio.Nursery) -> None:
        self._context = Context(calls, router, nursery, world.wall_time, world.uptime)
        self._random = world.random
        self.holder: Holder | None = None  # a host's share of the leases

    def lease(
        self, side: Side, places: Sequence[int], content: bytes, on_round: Callable[[], None]
    ) -> Lease:
        """Start to register, and renew until the lease is closed."""
        context = self._context
        context.check_open()
        number = self._random.getrandbits(62)
        requests = (Register(place, number, content) for place in places)
        lease = Lease(number, [Registration(context, side, request) for request in requests])
        context.nursery.start_soon(lease.run, on_round)
        return lease

    def search(self, side: SoughtSide, place: int, content: bytes) -> Search:
        return Search(self._context, side, Find(place, content))

    async def census(self, side: Side) -> list[Holding]:
        """Each of a side's live leases, once, or else `Unavailable`. Needs the right `inspect`."""
        self._context.check_open()
        return await take_census(self._context, side)
