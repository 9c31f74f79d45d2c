"""The store as a service: what it declares, reads from disk, and opens."""

import contextlib
import functools
from collections.abc import AsyncIterator
from dataclasses import dataclass

from ringway.placement import Census
from ringway.service import Declaration, HostContext, PeerContext, Right, flushing, methods_in
from ringway.store import protocol, rights
from ringway.store.gossip import partners
from ringway.store.gossip import protocol as gossip_protocol
from ringway.store.hosting import open_service
from ringway.store.hosting import protocol as hosting_protocol
from ringway.store.hosting.bulletin import News
from ringway.store.hosts import Hosts
from ringway.store.offline import Copies, has_copies
from ringway.store.shard import Shelf
from ringway.store.shard.schema import SCHEMA
from ringway.store.store import Store
from ringway_overlay.access import Trust
from ringway_overlay.world import World, open_background


@dataclass
class _RestoredStore:
    shelf: Shelf
    census: Census
    works_offline: bool


async def _restore(world: World, trust: Trust, is_host: bool) -> _RestoredStore:
    shelf, census = Shelf(world), Census(trust.credentials.identity.id, world.disk)
    await shelf.load()
    if is_host:
        await census.load()
    return _RestoredStore(shelf, census, has_copies(shelf, trust.chain))


@contextlib.asynccontextmanager
async def open_store(context: PeerContext) -> AsyncIterator[Store]:
    """A host hands its shards over as it leaves, and a client uploads its offline writes."""
    restored, service, copies = context.restored, None, None
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        if isinstance(context, HostContext):
            service = await enter(open_service(context, restored.shelf, restored.census))
        nursery, hosts = await enter(open_background()), Hosts(context, service)
        if restored and not service:
            attached = bool(context.router.known_hosts())
            copies = Copies(hosts, restored.shelf, context.trust, nursery, attached=attached)
        store = stack.enter_context(
            contextlib.closing(Store(hosts, copies, context.trust, nursery))
        )
        async with flushing(store.finish):
            yield store


STORE_SERVICE = Declaration(
    open=open_store,
    rights=[
        Right(kind, "BUCKET/PREFIX", functools.partial(rights.require_scope, kind))
        for kind in (protocol.READ, protocol.WRITE)
    ],
    methods=methods_in(protocol, hosting_protocol, gossip_protocol, partners),
    nested=[News],
    tables=SCHEMA,
    restore=_restore,
)
