"""A host's life in the overlay: joining it, keeping up, and leaving."""

import contextlib
from collections.abc import AsyncIterator, Sequence

import trio

from ringway_overlay.access import Network
from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.link import Contact, OnOverdue
from ringway_overlay.routing import address_book
from ringway_overlay.routing.hedging import first_address
from ringway_overlay.routing.host import HostRouter
from ringway_overlay.routing.messages import GOODBYE, HOSTS
from ringway_overlay.routing.reachability import Undialable
from ringway_overlay.rpc import Endpoint
from ringway_overlay.tasks import Backoff, for_each, open_background, open_nursery, retry

JOIN_TIMEOUT = 20.0  # to find a seed, and as long again to join through it

_RESUME_TIMEOUT = (2.0, 4.0)  # spread, so that hosts restarted together do not all stand alone
_MAX_REFERRALS = 3  # addresses given to clients on leaving; so many always fit a datagram
_GOODBYE_TIMEOUT = 1.0  # for handing over, and again for telling the neighbours
_SAVE_INTERVALS = (0.5, 30.0)  # between saves of addresses: short at first, while the table fills


@contextlib.asynccontextmanager
async def open_host_router(
    endpoint: Endpoint, network: Network, contacts: Sequence[str], *, founder: bool, returning: bool
) -> AsyncIterator[HostRouter]:
    """Join through any contact, given or saved.

    If none answers, a new host fails. A founder, or a host that has served before, stands alone
    and merges with the others when they appear: else a whole network could never restart.
    A host that others cannot reach raises `Undialable`: at once, or when that is found out.
    A `returning` identity has been used before, even if its disk says nothing of that.
    """
    disk = endpoint.world.disk
    saved = await address_book.load(disk)
    known = dict.fromkeys([*contacts, *saved.addresses])
    addresses = [each for each in known if each not in endpoint.contact.addresses]
    async with open_background() as nursery:
        router = HostRouter(endpoint, network, nursery)
        router.resumed = returning or saved.served
        router.newcomer = bool(addresses) and not saved.served
        if not founder and not saved.served:
            await _join(endpoint, router, addresses, JOIN_TIMEOUT, has_served=False)
        elif not addresses:
            router.start_serving()
        else:
            router.merger.remember(reversed(addresses))
            timeout = router.random.uniform(*_RESUME_TIMEOUT)
            try:
                await _join(endpoint, router, addresses, timeout, has_served=saved.served)
            except Undialable:
                raise
            except Unavailable:
                router.stranded = saved.served
                router.start_serving()

        async def save_addresses() -> None:
            live = address_book.addresses_of(router.geometry.neighbours())
            await address_book.save(disk, live + router.merger.addresses, served=True)

        async def keep_saving() -> None:
            backoff = Backoff(router.random, *_SAVE_INTERVALS)
            while True:
                neighbours = list(router.geometry.neighbours())
                await save_addresses()
                await backoff.wait()
                while router.geometry.neighbours() == neighbours:
                    await router.neighbourhood.changed.wait()

        async def keep_up() -> None:
            with router.upkeep:
                async with open_nursery() as tasks:
                    tasks.start_soon(router.merger.run)
                    tasks.start_soon(router.isolation.run)
                    tasks.start_soon(router.geometry.upkeep)
                    undialable = await router.reachability.watch(router.geometry.neighbours)
                    tasks.cancel_scope.cancel()
                await _leave(endpoint, router)
                raise undialable

        router.finish_joining()
        await save_addresses()
        async with open_background() as upkeep:
            upkeep.start_soon(keep_up)
            upkeep.start_soon(keep_saving)
            yield router
        await save_addresses()  # first, as handing over may leave it with no neighbours
        await _leave(endpoint, router)


async def _join(
    endpoint: Endpoint,
    router: HostRouter,
    addresses: list[str],
    timeout: float,
    *,
    has_served: bool,
) -> None:
    if not addresses:
        raise Unavailable("no other host's address is known: give a contact")

    async def greet(address: str, on_overdue: OnOverdue) -> list[Contact]:
        """The host at an address, and some others. It refuses until it has joined."""
        host = await endpoint.discover(address, on_overdue)
        others = await endpoint.rpc.call(host, HOSTS, None, on_overdue)
        return [host, *(each for each in others if each.id not in (host.id, endpoint.id))]

    async def find_seeds() -> list[Contact]:
        endpoint.trust.require()  # a host may have told us that we are revoked
        return await first_address(router.random, lambda: addresses, greet)

    async def attempt() -> None:
        router.stop_serving()
        seed, *_ = seeds or await find_seeds()
        seeds.clear()
        await router.geometry.prepare(seed)
        router.start_serving()
        await router.geometry.announce()

    failure = f"could not join through {address_book.listing(addresses)}"
    seeds = await retry(router.random, find_seeds, timeout, failure)
    await router.reachability.require(seeds, has_served=has_served)
    await retry(router.random, attempt, timeout, failure)


async def _leave(endpoint: Endpoint, router: HostRouter) -> None:
    async def say_goodbye(host: Contact) -> None:
        with contextlib.suppress(Error):
            await endpoint.rpc.call(host, GOODBYE, None)

    before = router.geometry.neighbours()  # handing over may cost it some
    endpoint.referrals = tuple(
        host.addresses[0] for host in before[:_MAX_REFERRALS] if host.addresses
    )
    with trio.move_on_after(_GOODBYE_TIMEOUT), contextlib.suppress(Error):
        await router.geometry.leave()
    router.stop_serving()
    with trio.move_on_after(_GOODBYE_TIMEOUT):
        neighbours = {host.id: host for host in [*before, *router.geometry.neighbours()]}
        await for_each(neighbours.values(), say_goodbye)
