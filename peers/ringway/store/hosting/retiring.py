"""Retiring a host. Its shards move by repair; its `everywhere` buckets it must hand over itself."""

import contextlib
from collections.abc import Collection

import trio

from ringway.placement import MAX_COPIES
from ringway.store.hosting.catalog import Catalog
from ringway.store.hosting.informing import Informing
from ringway.store.hosting.protocol import BEQUEATH
from ringway.store.hosting.site import Site
from ringway.store.protocol import OVERVIEW, Overview, Retired
from ringway.store.shard import WHOLE
from ringway_overlay.errors import BadInput, Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Unreachable
from ringway_overlay.routing import survey

_PAUSE = 1.0


class Retiring:
    def __init__(self, site: Site, catalog: Catalog, informing: Informing) -> None:
        self._site = site
        self._catalog = catalog
        self._informing = informing
        site.calls.serve(BEQUEATH, lambda *_: self._bequeath())

    async def retire(self, host: Id) -> Retired:
        site, catalog = self._site, self._catalog
        live = {each.host.id: each.host for each in await survey(site.calls, [site.me])}
        if not live.keys() - catalog.retired - {host}:
            raise BadInput(f"{host.short} is the last host, and there is none to take its data")
        if host not in live and not await self._may_have_been_host(host, live.values()):
            raise BadInput(
                f"no host of this network has the id {host}: `members` lists the live hosts, and "
                "`health` the absent ones"
            )
        await catalog.retire(host)
        if host in live:
            with contextlib.suppress(Unreachable):  # it has stopped, which it does when it is done
                await site.call(live[host], BEQUEATH, None)
        return Retired(host)

    async def wait_until_done(self) -> None:
        """Until this host is retired, and holds nothing that others need."""
        site = self._site
        while True:
            if site.me.id in self._catalog.retired and all(
                replica.shard.number == WHOLE for replica in site.shelf
            ):
                with contextlib.suppress(Unavailable):
                    return await self._bequeath()
            await trio.sleep(_PAUSE)

    async def _may_have_been_host(self, host: Id, live: Collection[Contact]) -> bool:
        """False only if each live host remembers all that it has met, and none has met this one."""
        site = self._site
        if host in self._catalog.retired or host in site.census.others:
            return True
        if max(len(live), len(site.census.others)) >= MAX_COPIES:
            return True
        for other in live:
            if other.id != site.me.id:
                seen = await site.call(other, OVERVIEW, None)
                if isinstance(seen, Overview) and (
                    host in seen.absent or seen.present + len(seen.absent) > MAX_COPIES
                ):
                    return True
        return False

    async def _bequeath(self) -> None:
        me = self._site.me.id
        try:
            await self._informing.bequeath(await self._site.router.holders(me, MAX_COPIES + 1))
        except Unavailable as error:
            raise Unavailable(
                f"{me.short} is retired, but goes on running, as no other host has taken its "
                f"`everywhere` buckets: {error}"
            ) from None
