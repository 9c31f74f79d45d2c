"""A host's store: its parts wired together, and the requests that it answers."""

import contextlib
import functools
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NoReturn

import trio

from ringway.placement import Census, Elsewhere
from ringway.service import HostContext
from ringway.store import protocol
from ringway.store.admission import admit
from ringway.store.desk import Desk, Keeper, Redirect, redirecting
from ringway.store.everywhere import Everywhere
from ringway.store.hosting.allowance import MAX_BUCKETS, Allowance
from ringway.store.hosting.anti_entropy import AntiEntropy
from ringway.store.hosting.care import Care
from ringway.store.hosting.catalog import Catalog
from ringway.store.hosting.dispatches import Dispatches
from ringway.store.hosting.glancing import Glances
from ringway.store.hosting.holding import Holding
from ringway.store.hosting.informing import Informing
from ringway.store.hosting.protocol import PULL, TIME_LEFT, Scope
from ringway.store.hosting.quorums import Quorums
from ringway.store.hosting.repair import Repair
from ringway.store.hosting.retiring import Retiring
from ringway.store.hosting.sentry import Sentry
from ringway.store.hosting.site import Reply, Request, Site, call_host
from ringway.store.hosting.stewardship import Stewardship
from ringway.store.hosting.timekeeping import check_clock, time_left
from ringway.store.hosting.uploads import Uploads
from ringway.store.protocol import Attend, Describe, Description, Done, Offer, Put, Settings
from ringway.store.shard import WHOLE, Copier, ShardId, Shelf, covers
from ringway.store.shard.copying import Pull, Pulled
from ringway_overlay.access import GrantId
from ringway_overlay.errors import TooLarge
from ringway_overlay.link import Contact, Method, Remote, Stream
from ringway_overlay.routing import HostRouter
from ringway_overlay.world import DiskFailure, open_background, open_nursery

_AT_ONCE = 256  # of one tenant's requests: each may hold a page while it waits for a quorum
_CENSUS_PAUSE = 1.0
_HANDING_OVER = 10.0
_COPYING = 2.0  # for which a caller waits here, before it is sent elsewhere


class Service:
    def __init__(self, site: Site) -> None:
        self.site = site
        self._allowance = Allowance(site.shelf)
        self._uploads = Uploads(site.calls, site.shelf, self._allowance)
        self.anti_entropy = AntiEntropy(site)
        self.catalog = Catalog(site, self.anti_entropy)
        self.informing = Informing(site, self.catalog, self.anti_entropy)
        holding = Holding(site, self.catalog)
        self.repair = Repair(site, self.catalog, holding, self.anti_entropy)
        self.quorums = Quorums(site, self.catalog, holding, self.repair.doubt)
        self.dispatches = Dispatches(site, functools.partial(self._on_request, protocol.PUT))
        self.glances = Glances(site, self.catalog, self.dispatches)
        self.stewardship = Stewardship(site, self.catalog, self.quorums, self._allowance)
        self.everywhere = Everywhere(site.shelf, self.informing.pull)
        self.everywhere.on_write.append(self.informing.spread)
        self.retiring = Retiring(site, self.catalog, self.informing)
        desk, care = Desk(self._keeper_of), Care(site, self.catalog, holding)
        self._large_reads = desk.large_reads
        self._turns = weakref.WeakValueDictionary[GrantId, trio.Semaphore]()
        self._handlers: dict[Method[Any, Any], Callable[[Any], Awaitable[Any]]] = {
            **desk.handlers,
            protocol.DESCRIBE: self._describe,
            protocol.OVERVIEW: care.overview,
            protocol.HEALTH: care.health,
            protocol.RECOVER: care.recover,
            protocol.RETIRE: self.retiring.retire,
        }
        for method in self._handlers:
            site.calls.serve(method, functools.partial(self._on_request, method))
        site.calls.serve(TIME_LEFT, lambda _, samples: time_left(site.shelf, samples))
        site.calls.serve(protocol.OFFER, self._on_offer)
        site.calls.serve(protocol.DOWNLOAD, self._on_download)
        site.calls.serve_stream(protocol.ATTEND, self._on_attend)

    def when_ready(
        self, handler: Callable[[Remote, Request], Awaitable[Reply]]
    ) -> Callable[[Remote, Request], Awaitable[Reply | Elsewhere]]:
        """For a handler that keeps its data here: it waits for the store, and may `Redirect`."""
        return lambda by, request: self._once_informed(functools.partial(handler, by), request)

    def answers(self, method: Method[Any, Any]) -> bool:
        return method in self._handlers

    async def answer(self, method: Method[Any, Any], request: object) -> Any:
        """Our own programs call this directly."""
        return await self._once_informed(self._handlers[method], request)

    async def hand_over(self) -> None:
        if self.site.shelf.in_use.is_set():
            with trio.move_on_after(_HANDING_OVER):
                async with open_nursery() as nursery:
                    nursery.start_soon(self.informing.hand_over)
                    nursery.start_soon(self.repair.hand_over)

    async def _once_informed(
        self, handler: Callable[[Any], Awaitable[Any]], request: object
    ) -> Any:
        try:
            if not (informed := self.informing.informed[Scope.BULLETINS]).is_set():
                await informed.wait()
            with redirecting():
                await self.catalog.refresh()
            return await handler(request)
        except Redirect as redirect:
            return redirect.answer

    async def _on_request(self, method: Method[Any, Any], caller: Remote, request: object) -> Any:
        admit(caller.chain, method, request)
        if not (tenant := caller.chain.tenant):
            return await self.answer(method, request)
        async with self._turns.setdefault(tenant, trio.Semaphore(_AT_ONCE)):
            await self._check_room(request)
            return await self.answer(method, request)

    async def _check_room(self, request: object) -> None:
        buckets = self.catalog.buckets
        match request:
            case Put(terms, changes) if self.site.shelf.in_use.is_set():
                with contextlib.suppress(DiskFailure):  # which the write will meet, and explain
                    await self._allowance.take(terms.shard.bucket, changes)
            case Describe(bucket, _, True) if bucket not in buckets and len(buckets) >= MAX_BUCKETS:
                raise TooLarge(f"clients create at most {MAX_BUCKETS:,} buckets in a network")

    async def _on_attend(self, stream: Stream, request: Attend) -> None:
        admit(stream.remote.chain, protocol.ATTEND, request)
        await Sentry(self.site, self.catalog, stream, request).run()

    async def _on_download(self, client: Remote, request: Pull) -> Pulled:
        admit(client.chain, protocol.DOWNLOAD, request)
        async with self._large_reads:
            return await self.site.copier.serve(request)

    async def _on_offer(self, client: Remote, request: Offer) -> Any:
        admit(client.chain, protocol.OFFER, request)
        return await self._once_informed(functools.partial(self._accept, client.contact), request)

    async def _accept(self, client: Contact, offer: Offer) -> Done:
        await self._keeper_of(shard := ShardId(offer.bucket, WHOLE))  # if there is such a bucket
        with redirecting():
            replica = await self.site.shelf.open(shard)
            if not covers(replica.vector, offer.vector):
                await self._uploads.take(replica, client, offer.vector)
                self.informing.spread(replica)
        return Done(replica.vector)

    async def _describe(self, request: Describe) -> Description:
        catalog, bucket = self.catalog, request.bucket
        with redirecting():
            if request.fresh or bucket not in catalog.buckets:
                settings = catalog.settings(bucket, request.wanted) or request.wanted or Settings()
                if settings.replicas or not request.create:
                    position = ShardId(bucket, WHOLE).position
                    await catalog.confirm(position, min(settings.replicas or 3, 3))
                if request.create and bucket not in catalog.buckets:
                    await catalog.create(bucket, settings)
        written = sorted(catalog.written.get(bucket, ()))
        return Description(catalog.settings(bucket, request.wanted), written)

    async def _keeper_of(self, shard: ShardId) -> Keeper:
        catalog, whole = self.catalog, shard.number == WHOLE

        def is_known() -> bool:
            return any(each.everywhere == whole for each in catalog.buckets.get(shard.bucket, ()))

        if not is_known():
            with redirecting():
                await catalog.confirm(shard.position)
            if not is_known():
                raise Redirect(Elsewhere(f"no host in reach has heard of {shard}"))
        if not whole:
            return self.quorums
        if not (informed := self.informing.informed[Scope.EVERYWHERE]).is_set():
            with trio.move_on_after(_COPYING):
                await informed.wait()
            if not informed.is_set():
                raise Redirect(
                    Elsewhere(f"the hosts in reach are new, and have yet to copy {shard}")
                )
        return self.everywhere


async def _keep_census(router: HostRouter, census: Census) -> NoReturn:
    while True:
        census.count(host.id for host in router.geometry.neighbours())
        if census.is_saved:
            await router.neighbourhood.changed.wait()
        else:
            with contextlib.suppress(OSError):  # a full disk; writes to the store will say so
                await census.save()
            await trio.sleep(_CENSUS_PAUSE)


async def _keep_shelf(shelf: Shelf, repair: Repair) -> None:
    await shelf.in_use.wait()
    async with open_nursery() as nursery:
        nursery.start_soon(shelf.keep_reaping)
        nursery.start_soon(shelf.withdraw_once_damaged)
        nursery.start_soon(shelf.clock.keep_saved)
        nursery.start_soon(repair.run)


@contextlib.asynccontextmanager
async def open_service(
    context: HostContext, shelf: Shelf, census: Census
) -> AsyncIterator[Service]:
    router, guesses = context.router, context.locator.guesses
    assert guesses, "a host's locator has them"
    await check_clock(shelf, router)
    copier = Copier(shelf, lambda host, pull: call_host(router, host, PULL, pull))
    async with open_background() as nursery:
        service = Service(Site(context.rpc, router, shelf, copier, census, guesses, nursery))
        nursery.start_soon(_keep_census, router, census)
        nursery.start_soon(_keep_shelf, shelf, service.repair)
        nursery.start_soon(service.informing.run)
        try:
            yield service
            await service.hand_over()
        finally:
            nursery.cancel_scope.cancel()
            for informed in service.informing.informed.values():
                informed.set()  # those who wait go on to find the store closed
