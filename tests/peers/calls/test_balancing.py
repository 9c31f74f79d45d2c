import contextlib
from collections import Counter

import trio

from tests.peers.pubsub.scenarios import on_swarm

from .support import Sleeper, call_all, until


@contextlib.asynccontextmanager
async def served_by(peers, **options):
    sleepers = [Sleeper(number) for number in range(len(peers))]
    async with contextlib.AsyncExitStack() as stack:
        for peer, sleeper in zip(peers, sleepers, strict=True):
            await stack.enter_async_context(peer.serve("nap", sleeper, **options))
        yield sleepers


@on_swarm(3)
async def test_a_burst_from_one_caller_is_spread_over_the_servers(swarm):
    async with served_by(swarm.peers):
        shares = Counter(await call_all([await swarm.client()] * 30, "nap", 10))
    assert max(shares.values()) - min(shares[n] for n in range(3)) <= 2


@on_swarm(3)
async def test_callers_that_each_call_once_go_to_the_least_loaded(swarm):
    async with served_by(swarm.peers) as sleepers, trio.open_nursery() as nursery:
        for count in range(1, 10):
            nursery.start_soon((await swarm.client()).call, "nap", 30)
            await until(lambda count=count: sum(each.running for each in sleepers) == count)
            loads = [each.running for each in sleepers]
            assert max(loads) - min(loads) <= 1
        nursery.cancel_scope.cancel()


@on_swarm(2)
async def test_no_server_passes_its_bound_and_none_idles_while_calls_wait(swarm):
    async with served_by(swarm.peers * 3, concurrency=2) as sleepers:
        began = trio.current_time()
        await call_all([await swarm.client()] * 36, "nap", 10)
        assert trio.current_time() - began < 39
    assert [(each.most, each.started) for each in sleepers] == [(2, 6)] * 6


@on_swarm(2)
async def test_a_call_that_waits_at_a_full_server_goes_to_a_new_one(swarm):
    a, b = swarm.peers
    async with served_by([a], concurrency=1) as (old,), trio.open_nursery() as nursery:
        nursery.start_soon(call_all, [b, b], "nap", 20)
        await trio.sleep(5)
        async with served_by([b]) as (new,):
            await trio.sleep(2)
            assert (old.running, new.running) == (1, 1)


@on_swarm(1)
async def test_one_tenants_long_queue_does_not_keep_another_waiting(swarm):
    greedy, modest = await swarm.client(), await swarm.client()
    async with served_by(swarm.peers, concurrency=2), trio.open_nursery() as nursery:
        nursery.start_soon(call_all, [greedy] * 40, "nap", 3)
        await trio.sleep(2)
        await modest.call("nap", 0, timeout=5)
        nursery.cancel_scope.cancel()


@on_swarm(3, loss=0.05)
async def test_servers_that_leave_in_turn_finish_their_calls_and_no_caller_notices(swarm):
    caller, sleeper, replies = await swarm.client(), Sleeper(), []

    async def serve(may_leave, task_status):
        peer = await swarm.client()
        async with peer.serve("nap", sleeper, concurrency=2):
            task_status.started()
            await may_leave.wait()
        await swarm.leave(peer)

    async def keep_calling():
        while len(replies) < 60:
            replies.append(await caller.call("nap", 0.5))

    async with trio.open_nursery() as servers:
        await servers.start(serve, last := trio.Event())
        async with trio.open_nursery() as callers:
            for _ in range(4):
                callers.start_soon(keep_calling)
            for _ in range(6):
                await trio.sleep(1)
                await servers.start(serve, following := trio.Event())
                last.set()
                last = following
        last.set()
    assert (sleeper.started, sleeper.cancelled) == (len(replies), 0)
