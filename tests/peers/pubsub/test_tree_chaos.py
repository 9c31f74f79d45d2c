"""Random faults on small trees with small buffers. `CHAOS_SEEDS=200` makes a campaign of it."""

import contextlib
import os

import pytest
import trio

from ringway import Missed, Unavailable
from ringway_overlay.tasks import open_background

from .scenarios import on_swarm

SEEDS = range(int(os.environ.get("CHAOS_SEEDS", "2")))


class Reader:
    def __init__(self, peer, random):
        self.peer, self.pause, self.found = peer, 0, []
        self.low = random.choice([0, 0, 2, 5])
        self.high = self.low + random.choice([1, 4, 9])
        self.scope = trio.CancelScope()

    async def run(self, published):
        where = f"k BETWEEN {self.low} AND {self.high}"
        self.called, self.entered, self.stayed = len(published), None, False
        with self.scope, contextlib.suppress(Unavailable):
            async with self.peer.subscribe("t.x", where) as events:
                self.entered, self.stayed = len(published), True
                while True:
                    try:
                        self.found.append((await events.receive()).seq)
                    except Missed as missed:
                        self.found.append(missed)
                    await trio.sleep(self.pause)
                    self.pause = 0
        self.stayed = False

    def check(self, published):
        """Its events are in order and wanted, and each hole has a `Missed` that fits it."""
        wanted = [seq for seq, k in enumerate(published, 1) if self.low <= k <= self.high]
        last, told = self.entered, []
        for each in [*self.found, *[len(published) + 1] * self.stayed]:
            if isinstance(each, Missed):
                told.append(each.count)
                continue
            assert each > self.called
            assert each in wanted or each > len(published)
            hole = sum(last < seq < each for seq in wanted)
            assert hole <= sum(told) if None not in told else True
            last, told = max(last, each), []
        seqs = [each for each in self.found if not isinstance(each, Missed)]
        assert seqs == sorted(set(seqs))


@pytest.mark.parametrize("seed", SEEDS)
@on_swarm(9, fan_out=2, aged=True, loss=0.03)
async def test_no_event_is_lost_silently(swarm, world, small_buffers, seed):
    random, published, readers = world.random, [], []
    publisher, peers = await swarm.client(), [*swarm.peers, *[await swarm.client() for _ in "abc"]]

    async def publish():
        while len(published) < 600:
            for _ in range(random.choice([1, 1, 1, 1, 1, 1, 1, 30])):
                k = random.randrange(10)
                await publisher.publish("t.x", {"k": k}, bytes(500))
                published.append(k)
            await trio.sleep(random.random() / 2)
        faults.cancel_scope.cancel()

    def subscribe():
        readers.append(Reader(random.choice(peers), random))
        tasks.start_soon(readers[-1].run, published)

    async def stop(how):
        peers.remove(peer := random.choice(peers))
        await how(peer)

    async def cut_off():
        swarm.partition([random.choice(peers)])
        await trio.sleep(random.choice([1, 5, 15]))
        swarm.heal()

    async with open_background() as tasks:
        for _ in range(10):
            subscribe()
        await trio.sleep(1)
        async with trio.open_nursery() as faults:
            faults.start_soon(publish)
            while True:
                await trio.sleep(random.expovariate(1))
                match random.randrange(12):
                    case 0 if len(peers) > 8:
                        tasks.start_soon(stop, random.choice([swarm.kill, swarm.leave]))
                    case 1:
                        tasks.start_soon(cut_off)
                    case 2:
                        random.choice(readers).pause = random.choice([3, 8, 20])
                    case 3 | 4 | 5:
                        random.choice(readers).scope.cancel()
                    case _:
                        subscribe()
        await trio.sleep(45)
        entered = [reader for reader in readers if reader.entered is not None]
        for reader in entered:
            reader.check(published)
        assert sum(reader.stayed for reader in entered) >= 2
        assert any(host.statistics().events_relayed for host in swarm.peers)
