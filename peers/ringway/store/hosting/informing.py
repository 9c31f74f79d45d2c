"""Keeping a host's `everywhere` buckets in step: rumours for speed, anti-entropy for certainty."""

import contextlib
from collections.abc import Iterable

import trio

from ringway.placement import MAX_COPIES, gather
from ringway.store.gossip import Inquiries, Intake, Monger, Partners
from ringway.store.hosting.anti_entropy import AntiEntropy
from ringway.store.hosting.bulletin import remind_both_sides
from ringway.store.hosting.catalog import Catalog
from ringway.store.hosting.protocol import Scope
from ringway.store.hosting.site import Site
from ringway.store.shard import Replica, Write, schema
from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.link import Contact, OnOverdue
from ringway_overlay.tasks import jittered
from ringway_overlay.world import open_nursery

PERIOD = 5.0  # of anti-entropy

_SEARCH = 5.0  # for an informed host. If all have just started, none is
_PAUSE = 0.1
_HEIRS = 16  # that a leaving host tries. If all of them are leaving too, so is the network


class Informing:
    def __init__(self, site: Site, catalog: Catalog, anti_entropy: AntiEntropy) -> None:
        calls, router, shelf = site.calls, site.router, site.shelf
        self.informed = {Scope.BULLETINS: trio.Event(), Scope.EVERYWHERE: trio.Event()}
        self.has_copied_bulletins = False
        self.rumours_only = False  # holds anti-entropy off, to measure what rumours miss
        self.partners = Partners(calls, router)
        self.monger = Monger(calls, router, shelf, self.partners, Intake(shelf, site.copier))
        self._inquiries = Inquiries(calls, router, shelf, self.partners, self.monger, site.start)
        self._unbequeathed = True
        self._site = site
        self._catalog = catalog
        self._anti_entropy = anti_entropy
        router.reunions.on_announcing.append(self._reunite_soon)

    async def run(self) -> None:
        async with open_nursery() as nursery:
            nursery.start_soon(self.monger.run)
            await self._get_informed()
            await self._site.shelf.in_use.wait()
            await self._note_informed()
            while not self._has_everywhere_bucket():
                await self._exchange_in_a_while()
            nursery.start_soon(self.partners.keep_acquainted)
            while True:
                await self._exchange_in_a_while()

    def spread(self, replica: Replica, write: Write | None = None) -> None:
        """A replica has news: a write of ours, or else what a client has just brought."""
        self._unbequeathed = True
        self.monger.spread(replica, write)

    async def wait_for_bulletins(self) -> None:
        await self.informed[Scope.BULLETINS].wait()

    async def copy_bulletins(self) -> bool:
        """Return whether a host was found that has caught up on them itself."""
        self.has_copied_bulletins = await self._catch_up(Scope.BULLETINS)
        self._vouch()
        return self.has_copied_bulletins

    async def pull(self, replica: Replica) -> None:
        """One short try at catching up."""
        await self._inquiries.ask_around(replica)

    async def hand_over(self) -> None:
        """Return once a host that stays has all that we have, even what is written meanwhile."""
        while self._unbequeathed:
            self._unbequeathed = False
            with contextlib.suppress(Unavailable):
                await self.bequeath(self.partners.next(_HEIRS))

    async def bequeath(self, hosts: Iterable[Contact]) -> None:
        """Return once one of these, which stays, has on its disk all that ours has."""
        unfit, cause = {self._site.me.id, *self._catalog.retired}, "no host that stays is in reach"

        async def offer(heir: Contact, on_overdue: OnOverdue) -> bool:
            nonlocal cause
            try:
                return await self.monger.bequeath(heir, on_overdue)
            except Error as error:
                cause = f"host {heir}: {error}"
                return False

        if not await gather([h for h in hosts if h.id not in unfit], 1, offer, self._site.start):
            raise Unavailable(cause)

    async def exchange(self) -> None:
        with contextlib.suppress(Unavailable):
            if host := self._counterpart():
                await self._anti_entropy.exchange(host, Scope.EVERYWHERE)
            await self._catalog.refresh()

    def _reunite_soon(self, stranger: Contact) -> None:
        """Each side of a partition has missed the other's broadcasts."""

        async def reunite() -> None:
            with contextlib.suppress(Unavailable):
                await self._anti_entropy.exchange(stranger, Scope.BULLETINS)
                await remind_both_sides(self._site, stranger)

        if not self._site.is_closed:
            self._site.start(reunite)

    async def _exchange_in_a_while(self) -> None:
        await trio.sleep(PERIOD * self._site.router.random.uniform(0.5, 1.5))
        if not self.rumours_only:
            await self.exchange()

    def _counterpart(self) -> Contact | None:
        """Partners may all be on one side of a partition that has healed. Neighbours never are."""
        random, neighbours = self._site.router.random, self._site.router.geometry.neighbours()
        if neighbours and random.random() < 1 / 4:
            return random.choice(neighbours)
        return next(iter(self.partners.next()), None)

    def _has_everywhere_bucket(self) -> bool:
        return any(s.everywhere for settings in self._catalog.buckets.values() for s in settings)

    async def _get_informed(self) -> None:
        """A host that has just started answers for nothing until it has caught up with another."""
        await self.copy_bulletins()
        with contextlib.suppress(Unavailable):
            await self._catalog.refresh()
        self._declare(Scope.BULLETINS)
        # One that has done so before is at worst out of date. Any other would call old keys absent.
        while self._has_everywhere_bucket() and not await self._catch_up(Scope.EVERYWHERE):
            if self._site.shelf.notes.get("informed") or await self._has_asked_everyone():
                break
            await self._site.router.neighbourhood.changed.wait_at_most(_SEARCH)
        self._declare(Scope.EVERYWHERE)

    async def _has_asked_everyone(self) -> bool:
        """If all hosts that are not retired are as new as we, there is no more to be had."""
        site = self._site
        with contextlib.suppress(Unavailable):
            await self._catalog.refresh()
            hosts = await site.router.holders(site.me.id, MAX_COPIES + 1)
            if len(hosts) <= MAX_COPIES and {host.id for host in hosts} >= {*site.census.others}:
                for host in hosts:
                    await self._anti_entropy.exchange(host, Scope.EVERYWHERE)
                return True
        return False

    async def _note_informed(self) -> None:
        shelf = self._site.shelf
        if not shelf.notes.get("informed"):
            with contextlib.suppress(Unavailable):
                await shelf.storage.database.run(lambda db: schema.note(db, informed=True))

    async def _catch_up(self, scope: Scope) -> bool:
        router, deadline = self._site.router, trio.current_time() + _SEARCH
        while (hosts := router.geometry.neighbours()) and trio.current_time() < deadline:
            for host in sorted(hosts, key=lambda host: -router.last_heard(host.id))[:3]:
                with contextlib.suppress(Unavailable):
                    if await self._anti_entropy.exchange(host, scope):
                        return True
            await trio.sleep(jittered(router.random, _PAUSE))
        return False

    def _declare(self, scope: Scope) -> None:
        self.informed[scope].set()
        self._vouch()

    def _vouch(self) -> None:
        """Two hosts that came with no state must not take each other's word."""
        if self.has_copied_bulletins or not self._site.router.newcomer:
            self._anti_entropy.informed.update(s for s, it in self.informed.items() if it.is_set())
