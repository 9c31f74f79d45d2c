"""What one round of anti-entropy sends: between equal replicas, and between some that differ."""

import contextlib
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import trio

from ringway import Unavailable
from ringway.inspection import Internals
from ringway.store.hosting import Service
from ringway.store.hosting.protocol import Scope
from ringway.store.names import shard_of
from ringway.store.protocol import PUT, Done, Put, Terms
from ringway.store.shard import WHOLE, Change, ShardId
from ringway.testing import SimulatedWorld
from ringway_overlay.world import open_nursery
from ringway_tools.lab.setup import Bench, Experiment
from ringway_tools.lab.traffic import Meter
from ringway_tools.lab.view import Axis, Figure, View
from ringway_tools.rows import Row

_BUCKET = "lab"
_ROUNDS = 7
_BATCH = 1000
_LAST_ACKNOWLEDGEMENTS = 0.3


@dataclass(frozen=True)
class AntiEntropy(Experiment):
    """Medians of all that the two hosts send during a round: their own upkeep counts against it."""

    view = View(
        Axis("keys", "Keys"),
        (
            Figure("equal_bytes", "Bytes, between equal replicas", "count"),
            Figure("written_bytes", "Keys and values that differ (bytes)", "count", plotted=False),
            Figure("pull_bytes", "Bytes, if the one behind begins", "count"),
            Figure("push_bytes", "Bytes, if the one ahead begins", "count"),
        ),
    )

    keys: int
    differences: int
    value_size: int
    everywhere: bool

    async def measure(self, bench: Bench) -> Row:
        await bench.swarm.peers[0].bucket(_BUCKET, everywhere=self.everywhere).create()
        ahead, behind = (Internals(host).store.service for host in bench.swarm.peers)
        assert ahead, "it is a host"
        assert behind, "it is a host"
        await self._fill(ahead, bench)
        await self._round(ahead, behind, bench)
        samples = defaultdict(list)
        for _ in range(_ROUNDS):
            samples["equal_bytes"].append(await self._round(ahead, behind, bench))
            for name, (first, second) in ("pull", (behind, ahead)), ("push", (ahead, behind)):
                samples["written_bytes"].append(await self._diverge(ahead, bench))
                samples[f"{name}_bytes"].append(await self._round(first, second, bench))
        return {name: statistics.median(values) for name, values in samples.items()}

    async def _fill(self, host: Service, bench: Bench) -> None:
        by_shard = defaultdict(list)
        for key in map(_key, range(self.keys)):
            by_shard[self._shard(key)].append(key)
        for shard, keys in by_shard.items():
            for start in range(0, len(keys), _BATCH):
                changes = (Change(key, self._value(bench)) for key in keys[start : start + _BATCH])
                answer = await host.answer(PUT, Put(Terms(shard, {}, None), tuple(changes)))
                if not isinstance(answer, Done):
                    raise Unavailable(answer.reason)

    async def _diverge(self, host: Service, bench: Bench) -> int:
        """Overwrite keys on one disk alone, as if the other host had missed those writes."""

        async def overwrite(key: str) -> None:
            replica = await host.site.shelf.open(self._shard(key))
            dots = await replica.run(lambda rows: rows.dots(key))
            await replica.write([Change(key, self._value(bench), tuple(dots))])

        keys = [_key(n) for n in bench.random.sample(range(self.keys), self.differences)]
        async with open_nursery() as nursery:
            for key in keys:
                nursery.start_soon(overwrite, key)
        return sum(len(key) + self.value_size for key in keys)

    async def _round(self, first: Service, second: Service, bench: Bench) -> int:
        meter, scope = Meter(bench.swarm), Scope.EVERYWHERE if self.everywhere else Scope.SHARED
        with _failed_probes(bench.world) as probes:
            await first.anti_entropy.exchange(second.site.me, scope)
            await trio.sleep(_LAST_ACKNOWLEDGEMENTS)
        ours, theirs = ({r.shard: r.vector for r in host.site.shelf} for host in (first, second))
        if ours != theirs:
            raise Unavailable("the replicas still differ after a round of anti-entropy")
        return meter.sent()[1] - sum(probes)

    def _shard(self, key: str) -> ShardId:
        return ShardId(_BUCKET, WHOLE if self.everywhere else shard_of(key))

    def _value(self, bench: Bench) -> bytes:
        return bench.random.randbytes(self.value_size)


@contextlib.contextmanager
def _failed_probes(world: SimulatedWorld | None) -> Iterator[list[int]]:
    """Any busy link tries for larger datagrams now and then, whatever it carries."""
    sizes: list[int] = []

    def note(datagram: bytes, *_: object) -> bool:
        if world and len(datagram) > world.conditions.mtu:
            sizes.append(len(datagram))
        return False

    taps = world.taps if world else []
    taps.append(note)
    try:
        yield sizes
    finally:
        taps.remove(note)


def _key(number: int) -> str:
    return f"key-{number:06}"
