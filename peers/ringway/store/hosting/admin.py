"""What an operator asks of the store: how it is, and to give up on shards.

Retiring a host. Its shards move by repair; its `everywhere` buckets it must hand over itself.
"""

import contextlib
import functools
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping

import trio

from ringway.placement import MAX_COPIES
from ringway.store.hosting.catalog import Catalog
from ringway.store.hosting.context import StoreContext
from ringway.store.hosting.everywhere_sync import EverywhereSync
from ringway.store.hosting.protocol import HAND_OFF, PREPARE, PrepareView, Purpose
from ringway.store.hosting.view_change import HolderSurvey, ViewChangeParticipant
from ringway.store.protocol import OVERVIEW, BucketHealth, Overview, Recovered, Retired
from ringway.store.shard import WHOLE, ShardId, Vector, covers, joined
from ringway_overlay.errors import BadInput, Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Unreachable
from ringway_overlay.routing import survey
from ringway_overlay.tasks import open_nursery

_SHARDS_AT_ONCE = 32
_REPLICATION_WAIT = 1.0


class AdminHandlers:
    def __init__(
        self, context: StoreContext, catalog: Catalog, views: ViewChangeParticipant
    ) -> None:
        self._context = context
        self._catalog = catalog
        self._views = views

    async def overview(self, _: None) -> Overview:
        present = {host.id for host in await self._present()}
        # In a network larger than the census, nobody's absence makes a majority harder to find.
        small = len(present) <= MAX_COPIES
        absent = [
            host for host in self._context.known_hosts.others if small and host not in present
        ]
        retiring = sorted(present & self._catalog.retired)
        buckets = sorted(self._catalog.buckets)
        return Overview(buckets, absent, len(present) - len(retiring), retiring)

    async def health(self, bucket: str) -> BucketHealth:
        lacking, lost = [], []

        async def check(shard: ShardId) -> None:
            survey = HolderSurvey(self._context, self._catalog, shard)
            await survey.conduct()
            view = survey.agreed
            if survey.lost:
                lost.append(shard.number)
            vectors = {host: survey.statuses[host.id].vector or {} for host in survey.ranking}
            is_whole = view and not view.incomplete and len(view.holders) >= view.size
            if not is_whole or await self._lags(shard, vectors):
                lacking.append(shard.number)

        self._require(bucket)
        written = self._catalog.written.get(bucket, set())
        await _for_each(bucket, written, check)
        if everywhere := any(each.everywhere for each in self._catalog.buckets[bucket]):
            whole = ShardId(bucket, WHOLE)
            staying = [h for h in await self._present() if h.id not in self._catalog.retired]
            if await self._lags(whole, await self._vectors(whole, staying)):
                lacking.append(WHOLE)
        replicas = max(self._catalog.replica_counts(bucket), default=None)
        copies = min(replicas or 0, self._context.known_hosts.size)
        return BucketHealth(
            bucket, replicas, len(written), copies, sorted(lacking), sorted(lost), everywhere
        )

    async def recover(self, bucket: str) -> Recovered:
        async def restart(shard: ShardId) -> None:
            await self._views.change_view(shard, Purpose.RECOVER)

        lost = (await self.health(bucket)).lost
        await _for_each(bucket, lost, restart)
        return Recovered(lost)

    async def _lags(self, shard: ShardId, vectors: Mapping[Contact, Vector]) -> bool:
        """Whether a host lacks writes that another has, for longer than they take to arrive."""
        goal = functools.reduce(joined, vectors.values(), Vector())
        behind = [host for host, vector in vectors.items() if not covers(vector, goal)]
        if behind:
            await trio.sleep(_REPLICATION_WAIT)
        return not all(covers(v, goal) for v in (await self._vectors(shard, behind)).values())

    async def _vectors(self, shard: ShardId, hosts: Iterable[Contact]) -> dict[Contact, Vector]:
        vectors = {}

        async def ask(host: Contact) -> None:
            with contextlib.suppress(Unavailable):
                vectors[host] = (
                    await self._context.call(host, PREPARE, PrepareView(shard))
                ).vector or {}

        async with open_nursery() as nursery:
            for host in hosts:
                nursery.start_soon(ask, host)
        return vectors

    async def _present(self) -> list[Contact]:
        """Hosts that answer now, up to one more than the census holds.

        Our own table would not do: it keeps the dead for a while, and on CAN lacks most others.
        """
        me = self._context.me
        nearest = await self._context.router.holders(me.id, MAX_COPIES + 1)
        return [me, *(host for host in nearest if host.id != me.id)]

    def _require(self, bucket: str) -> None:
        if bucket not in self._catalog.buckets:
            raise BadInput(f"there is no bucket named {bucket}")


async def _for_each(
    bucket: str, numbers: Iterable[int], step: Callable[[ShardId], Awaitable[None]]
) -> None:
    limiter = trio.CapacityLimiter(_SHARDS_AT_ONCE)

    async def take(number: int) -> None:
        async with limiter:
            await step(ShardId(bucket, number))

    async with open_nursery() as nursery:
        for number in sorted(numbers):
            nursery.start_soon(take, number)


_POLL_INTERVAL = 1.0


class Retirement:
    def __init__(
        self, context: StoreContext, catalog: Catalog, everywhere_sync: EverywhereSync
    ) -> None:
        self._context = context
        self._catalog = catalog
        self._everywhere_sync = everywhere_sync
        context.rpc.serve(HAND_OFF, lambda *_: self._hand_off())

    async def retire(self, host: Id) -> Retired:
        context, catalog = self._context, self._catalog
        live = {each.host.id: each.host for each in await survey(context.rpc, [context.me])}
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
                await context.call(live[host], HAND_OFF, None)
        return Retired(host)

    async def wait_until_done(self) -> None:
        """Until this host is retired, and holds nothing that others need."""
        context = self._context
        while True:
            if context.me.id in self._catalog.retired and all(
                replica.shard.number == WHOLE for replica in context.replicas
            ):
                with contextlib.suppress(Unavailable):
                    return await self._hand_off()
            await trio.sleep(_POLL_INTERVAL)

    async def _may_have_been_host(self, host: Id, live: Collection[Contact]) -> bool:
        """False only if each live host remembers all that it has met, and none has met this one."""
        context = self._context
        if host in self._catalog.retired or host in context.known_hosts.others:
            return True
        if max(len(live), len(context.known_hosts.others)) >= MAX_COPIES:
            return True
        for other in live:
            if other.id != context.me.id:
                seen = await context.call(other, OVERVIEW, None)
                if isinstance(seen, Overview) and (
                    host in seen.absent or seen.present + len(seen.absent) > MAX_COPIES
                ):
                    return True
        return False

    async def _hand_off(self) -> None:
        me = self._context.me.id
        try:
            await self._everywhere_sync.hand_off(
                await self._context.router.holders(me, MAX_COPIES + 1)
            )
        except Unavailable as error:
            raise Unavailable(
                f"{me.short} is retired, but goes on running, as no other host has taken its "
                f"`everywhere` buckets: {error}"
            ) from None
