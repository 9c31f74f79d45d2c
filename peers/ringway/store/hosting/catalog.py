"""The store's own bulletin: what buckets exist, which shards were written, who retired.

It is a set of facts, each an empty value under a key, and none is ever taken back. A new fact is
broadcast before anything relies on it, so that no host takes a shard that was written for empty.
"""

from collections import defaultdict

from ringway.placement import ask_quorum, majority
from ringway.store.handlers import quorum_too_large
from ringway.store.hosting.anti_entropy import AntiEntropy
from ringway.store.hosting.bulletin import Bulletin, Posting
from ringway.store.hosting.context import StoreContext
from ringway.store.hosting.protocol import SyncScope
from ringway.store.names import group_of
from ringway.store.protocol import BucketSettings
from ringway.store.shard import Change, ShardId
from ringway_overlay.errors import BadInput, Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, OnOverdue
from ringway_overlay.tasks.single_flight import SingleFlight

_MAX_FACTS_PER_POST = 256


class Catalog:
    """This host's copy of those facts, and the means to add one or to confirm its absence."""

    def __init__(self, context: StoreContext, anti_entropy: AntiEntropy) -> None:
        # A bucket has several settings if it was created on several hosts at once.
        self.buckets: dict[str, list[BucketSettings]] = {}
        self.written: dict[str, set[int]] = defaultdict(set)
        self.retired: set[Id] = set()
        self._context = context
        self._anti_entropy = anti_entropy
        # One pass will do, as a host that lacks a fact asks a quorum before it denies it.
        self._bulletin = Bulletin(context, "catalog", self._learn_all, passes=1)
        self._unannounced: dict[str, None] = {}
        self._flights: SingleFlight[None, None] = SingleFlight(context.start)

    def settings(self, bucket: str, wanted: BucketSettings | None = None) -> BucketSettings | None:
        """Those of a bucket that exists. Of two sharded ones, the more copies hold."""
        recorded = self.buckets.get(bucket, [])
        if wanted and recorded and wanted not in recorded:
            has = f"the bucket {bucket} {'is' if recorded[0].consistent else 'has'} {recorded[0]}"
            if not wanted.consistent:
                raise BadInput(f"{has}, and was opened with {wanted}")
            raise BadInput(
                f"{has}, and is not consistent, as revisions, conditions and counters need: "
                "a bucket's settings never change, so use another name"
            )
        fitting = [s for s in recorded if not wanted or s.kind == wanted.kind]
        if len({each.kind for each in fitting}) > 1:
            raise BadInput(
                f"the bucket {bucket} was created twice at once, with "
                f"{' and '.join(map(str, fitting))}: choose one, with replicas, everywhere or "
                "consistent"
            )
        return max(fitting, key=lambda each: each.replicas or 0, default=None)

    def replica_counts(self, bucket: str) -> list[int]:
        sharded = (each for each in self.buckets.get(bucket, []) if not each.consistent)
        return [each.replicas for each in sharded if each.replicas]

    def copies(self, bucket: str) -> int:
        """Of each shard, in a network that is large enough."""
        if copies := max(self.replica_counts(bucket), default=0):
            return copies
        raise Unavailable(f"this host has not heard of the bucket {bucket} yet")

    def is_written(self, shard: ShardId) -> bool:
        return shard.number in self.written.get(shard.bucket, ())

    async def create(self, bucket: str, settings: BucketSettings) -> None:
        await self._record(f"bucket/{bucket}/{settings}")

    async def mark_written(self, shard: ShardId) -> None:
        fact = f"written/{shard.bucket}/{shard.number}"
        if not self.is_written(shard) or fact in self._unannounced:
            await self._record(fact)

    async def retire(self, host: Id) -> None:
        if host not in self.retired:
            await self._record(f"retired/{host}/")

    async def refresh(self) -> None:
        await self._bulletin.refresh()

    async def confirm(
        self, near: Id | None = None, copies: int = 3, quorum: int | None = None
    ) -> None:
        """Hear from a quorum near a key, or near us. Only then is a fact that we lack false."""
        context, geometry = self._context, self._context.router.geometry
        key = context.me.id if near is None else near

        async def ask(host: Contact, on_overdue: OnOverdue) -> bool:
            return await self._anti_entropy.exchange(host, SyncScope.BULLETINS, on_overdue)

        others = sorted(geometry.neighbours(), key=lambda host: geometry.distance(key, host))
        context.known_hosts.count(host.id for host in others)
        needed = quorum or majority(min(copies, context.known_hosts.size))
        if quorum and quorum > context.known_hosts.size:
            raise quorum_too_large(needed, context.known_hosts.size)
        heard = await ask_quorum(others, needed - 1, ask, context.start)
        await self.refresh()
        if not heard:
            raise Unavailable(f"fewer than {needed} hosts are in reach")

    async def _record(self, fact: str) -> None:
        """Facts that wait for one broadcast to end share the next."""
        self._unannounced[fact] = None
        while fact in self._unannounced:
            await self._flights.join(None, self._announce)

    async def _announce(self) -> None:
        facts = list(self._unannounced)[:_MAX_FACTS_PER_POST]
        await self._bulletin.post([Change(fact, b"") for fact in facts])
        for fact in facts:
            del self._unannounced[fact]

    def _learn_all(self, facts: list[Posting]) -> None:
        for fact, _value in facts:
            kind, _, rest = fact.partition("/")  # a later version may have other kinds
            name, _, detail = rest.partition("/")
            self._learn(kind, name, detail)

    def _learn(self, kind: str, name: str, detail: str) -> None:
        if kind == "bucket":
            if (settings := BucketSettings.parse(detail)) not in self.buckets.get(name, []):
                self.buckets.setdefault(name, []).append(settings)
            if settings.consistent and self._context.raft:
                self._context.raft.admin.mentioned.add(group_of(name))
        elif kind == "written":
            self.written[name].add(int(detail))
        elif kind == "retired":
            self.retired.add(Id(name, 16))
            self._context.known_hosts.exclude(self.retired)
            if raft := self._context.raft:
                raft.rebalancer.retired = self.retired
                raft.rebalancer.review_all()
