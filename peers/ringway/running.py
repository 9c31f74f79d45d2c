"""A peer's life in any world: what is started in which order, and how it ends."""

import contextlib
import logging
import math
from collections.abc import AsyncIterator, Mapping, Sequence

from ringway.expiry import watch_expiry
from ringway.peer import Peer
from ringway.placement import Census
from ringway.pubsub import Trees
from ringway.pubsub.publisher import is_ordinary
from ringway.revocation import Keeper, Revoker, keep_cached, load_cached
from ringway.store import Copies, Hosts, Shelf, Store, has_copies, open_service
from ringway_overlay.access import Credentials, Trust
from ringway_overlay.link import open_endpoint
from ringway_overlay.routing import Router, open_client_router, open_host_router
from ringway_overlay.world import World, open_background

_log = logging.getLogger("ringway")


@contextlib.asynccontextmanager
async def run_peer(
    world: World,
    credentials: Credentials,
    contacts: Sequence[str],
    *,
    listen: str | None = None,
    announce: Sequence[str] = (),
    shortcuts: Mapping[str, str] | None = None,
    founder: bool = False,
    returning: bool = False,
    keeps_copies: bool = False,
    trees: Trees | None = None,
) -> AsyncIterator[Peer]:
    """A host if it listens, else a client: one that `keeps_copies` has its disk to itself."""
    chain, network = credentials.chain, credentials.network
    trust = Trust(credentials, world.wall_time)
    trust.revoked = await load_cached(world.disk)
    trust.check(chain)
    if listen is not None:
        chain.check_host()
        trust.admits_clients_from = math.inf
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        keep_cached(trust, world.disk, await enter(open_background()))
        endpoint = await enter(open_endpoint(world, trust, listen, announce, contacts, shortcuts))
        router: Router
        shelf = Shelf(world)
        if listen is not None or keeps_copies:
            await shelf.load()  # a peer that cannot read its disk does not join
        if listen is None:
            optional = has_copies(shelf, chain)
            router = await enter(open_client_router(endpoint, contacts, optional=optional))
            service = None
        else:
            census = Census(endpoint.id, world.disk)
            await census.load()
            router = await enter(
                open_host_router(endpoint, network, contacts, founder=founder, returning=returning)
            )
            service = await enter(open_service(endpoint.calls, router, shelf, census))
        nursery = await enter(open_background())
        watch_expiry(trust, nursery, is_host=listen is not None)
        revoker = Revoker(endpoint, router)
        if service:
            nursery.start_soon(Keeper(endpoint, service, revoker).run)
        else:
            nursery.start_soon(
                revoker.follow, await revoker.catch_up() if router.known_hosts() else None
            )
        hosts, copies = Hosts(endpoint.contact, endpoint.calls, router, service), None
        if listen is None and keeps_copies:
            copies = Copies(hosts, shelf, trust, nursery, attached=bool(router.known_hosts()))
        store = Store(hosts, copies, trust, nursery)
        peer = Peer(endpoint, router, store, revoker, trees or Trees(), nursery)
        _log.info("%r has joined %s, as %r", peer, network.name, chain.name)
        try:
            yield peer
        except SystemExit:
            await _finish(peer, store)
            raise
        except BaseException as error:
            if is_ordinary(error):
                await peer._publisher.finish_briefly()
            raise
        else:
            await _finish(peer, store)
        finally:
            nursery.cancel_scope.cancel()
            peer._close()


async def _finish(peer: Peer, store: Store) -> None:
    _log.info("%r is leaving", peer)
    try:
        await peer._mailboxes.finish()
    finally:
        await peer._publisher.finish()
        await store.finish()
