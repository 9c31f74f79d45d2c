"""Keeping a host's `everywhere` buckets in step: rumours for speed, anti-entropy for certainty."""

import contextlib
from collections.abc import Iterable

import trio

from ringway.placement import MAX_COPIES, ask_quorum
from ringway.store.gossip import OnDemandPull, Partners, RumourApplier, RumourMonger
from ringway.store.hosting.anti_entropy import AntiEntropy
from ringway.store.hosting.bulletin import remind_both_sides
from ringway.store.hosting.catalog import Catalog
from ringway.store.hosting.context import StoreContext
from ringway.store.hosting.protocol import SyncScope
from ringway.store.shard import Replica, Write, schema
from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.link import Contact, OnOverdue
from ringway_overlay.tasks import jittered, open_nursery

_ANTI_ENTROPY_INTERVAL = 5.0  # of anti-entropy

_CATCH_UP_TIMEOUT = 5.0  # for an informed host. If all have just started, none is
_RETRY_DELAY = 0.1
_MAX_HAND_OFF_HOSTS = (
    16  # that a leaving host tries. If all of them are leaving too, so is the network
)


class EverywhereSync:
    def __init__(self, context: StoreContext, catalog: Catalog, anti_entropy: AntiEntropy) -> None:
        rpc, router, replicas = context.rpc, context.router, context.replicas
        self.informed = {SyncScope.BULLETINS: trio.Event(), SyncScope.EVERYWHERE: trio.Event()}
        self.has_copied_bulletins = False
        self.rumours_only = False  # holds anti-entropy off, to measure what rumours miss
        self.partners = Partners(rpc, router)
        self.monger = RumourMonger(
            rpc, router, replicas, self.partners, RumourApplier(replicas, context.copier)
        )
        self._inquiries = OnDemandPull(
            rpc, router, replicas, self.partners, self.monger, context.start
        )
        self._needs_hand_off = True
        self._context = context
        self._catalog = catalog
        self._anti_entropy = anti_entropy
        router.merge_notices.on_announcing.append(self._reunite_soon)

    async def run(self) -> None:
        async with open_nursery() as nursery:
            nursery.start_soon(self.monger.run)
            await self._get_informed()
            await self._context.replicas.in_use.wait()
            await self._note_informed()
            while not self._has_everywhere_bucket():
                await self._exchange_in_a_while()
            nursery.start_soon(self.partners.keep_acquainted)
            while True:
                await self._exchange_in_a_while()

    def spread(self, replica: Replica, write: Write | None = None) -> None:
        """A replica has news: a write of ours, or else what a client has just brought."""
        self._needs_hand_off = True
        self.monger.spread(replica, write)

    async def wait_for_bulletins(self) -> None:
        await self.informed[SyncScope.BULLETINS].wait()

    async def copy_bulletins(self) -> bool:
        """Return whether a host was found that has caught up on them itself."""
        self.has_copied_bulletins = await self._catch_up(SyncScope.BULLETINS)
        self._vouch()
        return self.has_copied_bulletins

    async def pull(self, replica: Replica) -> None:
        """One short try at catching up."""
        await self._inquiries.ask_around(replica)

    async def hand_over(self) -> None:
        """Return once a host that stays has all that we have, even what is written meanwhile."""
        while self._needs_hand_off:
            self._needs_hand_off = False
            with contextlib.suppress(Unavailable):
                await self.hand_off(self.partners.next(_MAX_HAND_OFF_HOSTS))

    async def hand_off(self, hosts: Iterable[Contact]) -> None:
        """Return once one of these, which stays, has on its disk all that ours has."""
        unfit, cause = (
            {self._context.me.id, *self._catalog.retired},
            "no host that stays is in reach",
        )

        async def offer(heir: Contact, on_overdue: OnOverdue) -> bool:
            nonlocal cause
            try:
                return await self.monger.hand_off(heir, on_overdue)
            except Error as error:
                cause = f"host {heir}: {error}"
                return False

        if not await ask_quorum(
            [h for h in hosts if h.id not in unfit], 1, offer, self._context.start
        ):
            raise Unavailable(cause)

    async def exchange(self) -> None:
        with contextlib.suppress(Unavailable):
            if host := self._counterpart():
                await self._anti_entropy.exchange(host, SyncScope.EVERYWHERE)
            await self._catalog.refresh()

    def _reunite_soon(self, stranger: Contact) -> None:
        """Each side of a partition has missed the other's broadcasts."""

        async def reunite() -> None:
            with contextlib.suppress(Unavailable):
                await self._anti_entropy.exchange(stranger, SyncScope.BULLETINS)
                await remind_both_sides(self._context, stranger)

        if not self._context.is_closed:
            self._context.start(reunite)

    async def _exchange_in_a_while(self) -> None:
        await trio.sleep(_ANTI_ENTROPY_INTERVAL * self._context.router.random.uniform(0.5, 1.5))
        if not self.rumours_only:
            await self.exchange()

    def _counterpart(self) -> Contact | None:
        """Partners may all be on one side of a partition that has healed. Neighbours never are."""
        random, neighbours = self._context.router.random, self._context.router.geometry.neighbours()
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
        self._declare(SyncScope.BULLETINS)
        # One that has done so before is at worst out of date. Any other would call old keys absent.
        while self._has_everywhere_bucket() and not await self._catch_up(SyncScope.EVERYWHERE):
            if self._context.replicas.notes.get("informed") or await self._has_asked_everyone():
                break
            await self._context.router.neighbourhood.changed.wait_at_most(_CATCH_UP_TIMEOUT)
        self._declare(SyncScope.EVERYWHERE)

    async def _has_asked_everyone(self) -> bool:
        """If all hosts that are not retired are as new as we, there is no more to be had."""
        context = self._context
        with contextlib.suppress(Unavailable):
            await self._catalog.refresh()
            hosts = await context.router.holders(context.me.id, MAX_COPIES + 1)
            if len(hosts) <= MAX_COPIES and {host.id for host in hosts} >= {
                *context.known_hosts.others
            }:
                for host in hosts:
                    await self._anti_entropy.exchange(host, SyncScope.EVERYWHERE)
                return True
        return False

    async def _note_informed(self) -> None:
        replicas = self._context.replicas
        if not replicas.notes.get("informed"):
            with contextlib.suppress(Unavailable):
                await replicas.storage.database.run(lambda db: schema.note(db, informed=True))

    async def _catch_up(self, scope: SyncScope) -> bool:
        router, deadline = self._context.router, trio.current_time() + _CATCH_UP_TIMEOUT
        while (hosts := router.geometry.neighbours()) and trio.current_time() < deadline:
            for host in sorted(hosts, key=lambda host: -router.last_heard(host.id))[:3]:
                with contextlib.suppress(Unavailable):
                    if await self._anti_entropy.exchange(host, scope):
                        return True
            await trio.sleep(jittered(router.random, _RETRY_DELAY))
        return False

    def _declare(self, scope: SyncScope) -> None:
        self.informed[scope].set()
        self._vouch()

    def _vouch(self) -> None:
        """Two hosts that came with no state must not take each other's word."""
        if self.has_copied_bulletins or not self._context.router.newcomer:
            self._anti_entropy.informed.update(s for s, it in self.informed.items() if it.is_set())
