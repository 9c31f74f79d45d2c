"""What one round of anti-entropy sends: between equal replicas, and between some that differ."""

import contextlib
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import trio

from ringway import Unavailable
from ringway.inspection import Internals
from ringway.store.hosting import StoreServer
from ringway.store.hosting.protocol import SyncScope
from ringway.store.names import shard_of
from ringway.store.protocol import PUT, Done, Put, ShardTarget
from ringway.store.shard import WHOLE, Change, ShardId
from ringway.testing import SimulatedWorld
from ringway_overlay.tasks import for_each
from ringway_tools.lab.experiment import Environment, Experiment
from ringway_tools.lab.traffic import TrafficMeter
from ringway_tools.lab.view import Axis, Figure, Presentation
from ringway_tools.rows import Row

_BUCKET = "lab"
_ROUNDS = 7
_BATCH_SIZE = 1000
_ACK_WAIT = 0.3


@dataclass(frozen=True)
class AntiEntropy(Experiment):
    """Medians of all that the two hosts send during a round: their own upkeep counts against it."""

    view = Presentation(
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

    async def measure(self, env: Environment) -> Row:
        await env.swarm.peers[0].bucket(_BUCKET, everywhere=self.everywhere).create()
        ahead, behind = (Internals(host).store.server for host in env.swarm.peers)
        assert ahead, "it is a host"
        assert behind, "it is a host"
        await self._fill(ahead, env)
        await self._round(ahead, behind, env)
        samples = defaultdict(list)
        for _ in range(_ROUNDS):
            samples["equal_bytes"].append(await self._round(ahead, behind, env))
            for name, (first, second) in ("pull", (behind, ahead)), ("push", (ahead, behind)):
                samples["written_bytes"].append(await self._diverge(ahead, env))
                samples[f"{name}_bytes"].append(await self._round(first, second, env))
        return {name: statistics.median(values) for name, values in samples.items()}

    async def _fill(self, host: StoreServer, env: Environment) -> None:
        by_shard = defaultdict(list)
        for key in map(_key, range(self.keys)):
            by_shard[self._shard(key)].append(key)
        for shard, keys in by_shard.items():
            for start in range(0, len(keys), _BATCH_SIZE):
                changes = (
                    Change(key, self._value(env)) for key in keys[start : start + _BATCH_SIZE]
                )
                answer = await host.answer(PUT, Put(ShardTarget(shard, {}, None), tuple(changes)))
                if not isinstance(answer, Done):
                    raise Unavailable(answer.reason)

    async def _diverge(self, host: StoreServer, env: Environment) -> int:
        """Overwrite keys on one disk alone, as if the other host had missed those writes."""

        async def overwrite(key: str) -> None:
            replica = await host.context.replicas.open(self._shard(key))
            dots = await replica.run(lambda rows: rows.dots(key))
            await replica.write([Change(key, self._value(env), tuple(dots))])

        keys = [_key(n) for n in env.random.sample(range(self.keys), self.differences)]
        await for_each(keys, overwrite)
        return sum(len(key) + self.value_size for key in keys)

    async def _round(self, first: StoreServer, second: StoreServer, env: Environment) -> int:
        meter = TrafficMeter(env.swarm)
        scope = SyncScope.EVERYWHERE if self.everywhere else SyncScope.SHARED
        with _failed_probes(env.world) as probes:
            await first.anti_entropy.exchange(second.context.me, scope)
            await trio.sleep(_ACK_WAIT)
        ours, theirs = (
            {r.shard: r.vector for r in host.context.replicas} for host in (first, second)
        )
        if ours != theirs:
            raise Unavailable("the replicas still differ after a round of anti-entropy")
        return meter.sent()[1] - sum(probes)

    def _shard(self, key: str) -> ShardId:
        return ShardId(_BUCKET, WHOLE if self.everywhere else shard_of(key))

    def _value(self, env: Environment) -> bytes:
        return env.random.randbytes(self.value_size)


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
