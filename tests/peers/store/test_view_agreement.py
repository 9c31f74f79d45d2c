"""View changes whose leader dies or has a rival, or that meet a full disk or a broken path."""

import contextlib
import itertools
from collections import defaultdict

import pytest
import trio
from msgspec.structs import replace

from ringway import Unavailable
from ringway.inspection import Internals
from ringway.store.hosting import protocol
from ringway.store.hosting.context import StoreContext
from ringway.store.shard import Replica
from tests.peers.pubsub.scenarios import on_swarm

from .scenarios import by_rank, holders, replicas_of, shard, until_healthy, value, written


@pytest.fixture(autouse=True)
def one_chain(monkeypatch):
    """No two replicas ever install different views at one place of a shard's chain."""
    installed, update = defaultdict(set), Replica.update_membership

    async def recording(replica, change):
        await update(replica, change)
        if replica.view:
            installed[replica.shard, replica.view.order].add(replica.view.id)

    monkeypatch.setattr(Replica, "update_membership", recording)
    yield
    assert {len(ids) for ids in installed.values()} == {1}


@contextlib.asynccontextmanager
async def busy(swarm):
    """One client counts up in `k` during the block, and another must never read a lower count."""
    writer, reader, acknowledged = await swarm.client(), await swarm.client(), 0

    async def write():
        nonlocal acknowledged
        for n in itertools.count(1):
            with contextlib.suppress(Unavailable):
                await writer.bucket("b").put("k", b"%d" % n)
                acknowledged = n
            await trio.sleep(0.2)

    async def check():
        least = acknowledged
        entry = await reader.session().bucket("b").get("k")
        assert max(map(int, entry.values)) >= least

    async def read():
        while True:
            with contextlib.suppress(Unavailable):
                await check()
            await trio.sleep(0.2)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(write)
        nursery.start_soon(read)
        yield
        before = acknowledged
        with trio.fail_after(30):
            while acknowledged < before + 2:  # noqa: ASYNC110
                await trio.sleep(0.2)
        nursery.cancel_scope.cancel()
    await check()


@pytest.mark.parametrize("step", ["invite", "prepare", "accept", "install"])
@pytest.mark.parametrize("reached", [1, 3])
@on_swarm(5)
async def test_others_finish_a_view_change_whose_leader_dies(swarm, monkeypatch, step, reached):
    """The leader is a holder, and dies once a step has reached one of its hosts, or all."""
    leader, _, newcomer, *_ = by_rank(swarm)
    await swarm.kill(newcomer)
    await written(swarm, b"0")
    call, sent, answered = StoreContext.call, itertools.count(), trio.Event()

    async def stopping(context, host, method, *rest):
        if context.me.id != leader.id or method.name != f"store.{step}":
            return await call(context, host, method, *rest)
        if next(sent) < reached:
            await call(context, host, method, *rest)
            answered.set()
        return await trio.sleep_forever()

    monkeypatch.setattr(StoreContext, "call", stopping)
    async with busy(swarm):
        await swarm.restart(newcomer)
        await answered.wait()
        await trio.sleep(0.3)
        await swarm.kill(leader)
    await until_healthy(swarm)
    assert holders(swarm) == by_rank(swarm)[:3]


@pytest.mark.parametrize("seed", [1, 2])
@on_swarm(5, reordering=0.3)
async def test_hosts_that_all_lead_a_view_change_at_once_choose_one_view(swarm, seed):
    async def lead(host):
        context = Internals(host).store.server.context
        request = protocol.ChangeView(shard("k"), protocol.Purpose.REPAIR)
        await context.call(context.me, protocol.CHANGE_VIEW, request)

    ranked = await written(swarm, b"0")
    async with busy(swarm):
        for dead in ranked[:2]:
            await swarm.kill(dead)
            async with trio.open_nursery() as nursery:
                for host in swarm.peers:
                    nursery.start_soon(lead, host)
            await trio.sleep(10)
    assert holders(swarm) == ranked[2:]


@pytest.mark.parametrize("full", [0, 1, 3], ids=["leader", "holder", "spare"])
@on_swarm(5)
async def test_a_shard_moves_though_one_disk_is_full(swarm, full):
    ranked = await written(swarm, b"0")
    swarm.site(ranked[full]).disk.is_full = True
    async with busy(swarm):
        await swarm.leave(ranked[2])
        await trio.sleep(10)
    swarm.site(ranked[full]).disk.is_full = False
    await until_healthy(swarm)


@pytest.mark.parametrize("other", [1, 3], ids=["holder", "spare"])
@on_swarm(5)
async def test_a_shard_moves_though_its_leader_cannot_talk_to_one_host(swarm, other):
    ranked = await written(swarm, b"0")
    swarm.block([ranked[0]], [ranked[other]])
    swarm.block([ranked[other]], [ranked[0]])
    async with busy(swarm):
        await swarm.kill(ranked[2])
        await until_healthy(swarm)
    assert holders(swarm) == by_rank(swarm)[:3]


@pytest.mark.parametrize("way", ["new host first", "old host first", "wiped in place"])
@on_swarm(3)
async def test_hosts_that_are_replaced_one_at_a_time_lose_nothing(swarm, way):
    keys = [f"k{n}" for n in range(6)]
    for key in keys:
        await swarm.peers[0].bucket("b").put(key, b"v")
    for old in swarm.peers:
        if way == "new host first":
            await swarm.add()
        await swarm.leave(old)
        if way == "old host first":
            await swarm.add()
        elif way == "wiped in place":
            await swarm.restart(old, wipe=True)
        await until_healthy(swarm)
    assert [await value(swarm.peers[0], key) for key in keys] == [b"v"] * 6


@on_swarm(6)
async def test_no_view_lists_a_replica_that_was_being_dropped_as_it_was_invited(swarm):
    *_, writer = ranked = by_rank(swarm)
    await writer.bucket("b").create()
    for host in ranked[1:3]:
        replica = await replicas_of(host).open(shard("k"))
        await replica.update_membership(lambda old: replace(old, replica=b"released"))
        replica.dropped = True
    await writer.bucket("b").put("k", b"v")
    assert await value(writer) == b"v"
