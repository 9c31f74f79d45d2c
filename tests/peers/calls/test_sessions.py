"""Calls that share a session, and start without a reservation."""

import itertools
from collections import Counter

import pytest
import trio

from ringway import OutcomeUnknown, Unavailable
from ringway.inspection import Internals
from ringway_overlay.limits.stream_memory import STREAM_WEIGHT
from ringway_overlay.tasks import concurrently, open_background, open_nursery
from tests.peers.pubsub.scenarios import on_swarm

from .support import Sleeper, call_all, echo, until


@on_swarm(1)
async def test_calls_after_an_answer_take_one_round_trip_and_share_datagrams(swarm, world):
    server, caller = await swarm.client(), await swarm.client()
    async with server.serve("echo", echo):
        world.conditions.latency = 0.02
        await caller.call("echo")
        began, before = trio.current_time(), caller.statistics().datagrams_sent
        assert await call_all([caller] * 64, "echo", 7) == [7] * 64
        assert trio.current_time() - began < 0.05
        assert caller.statistics().datagrams_sent - before <= 8


@on_swarm(1)
async def test_calls_in_flight_go_round_as_two_batches_however_many_they_are(swarm, world):
    async def keep_calling():
        for _ in range(20):
            await caller.call("echo")

    server, caller = await swarm.client(), await swarm.client()
    async with server.serve("echo", echo):
        world.conditions.latency = 0.001
        await caller.call("echo")
        for tasks in (80, 30):
            before = caller.statistics().datagrams_sent
            await concurrently([keep_calling] * tasks)
            assert 1.5 * 20 <= caller.statistics().datagrams_sent - before <= 4 * 20


@on_swarm(1)
async def test_calls_in_a_row_go_to_each_server_and_pass_over_one_that_crashed_before(swarm, world):
    a, b, caller = await swarm.client(), await swarm.client(), await swarm.client()
    async with a.serve("who", lambda _: "a"), b.serve("who", lambda _: "b"):
        world.conditions.latency = 0.001
        shares = Counter([await caller.call("who") for _ in range(40)])
        assert min(shares["a"], shares["b"]) >= 15
        await swarm.kill(a)
        await trio.sleep(0.06)
        assert await call_all([caller] * 10, "who", None) == ["b"] * 10


@on_swarm(1)
async def test_a_call_that_finds_its_server_full_waits_and_is_known_not_to_have_run(swarm, world):
    (host,), first, second, sleeper = (
        swarm.peers,
        await swarm.client(),
        await swarm.client(),
        Sleeper(),
    )
    async with host.serve("nap", sleeper, concurrency=1), open_background() as nursery:
        world.conditions.latency = 0.001
        await call_all([first, second], "nap", 0)
        nursery.start_soon(first.call, "nap", 100)
        await until(lambda: sleeper.running)
        with pytest.raises(Unavailable) as caught:
            await second.call("nap", 0, timeout=1)
    assert not isinstance(caught.value, OutcomeUnknown)
    assert sleeper.started == 3


@pytest.mark.parametrize("large", ["request", "reply"])
@on_swarm(1)
async def test_a_large_value_holds_up_no_other_call(swarm, large):
    (host,), caller, size, order = swarm.peers, await swarm.client(), 2 << 20, []

    async def call_large():
        await caller.call("zeros", bytes(size) if large == "request" else size)
        order.append("large")

    async with host.serve("zeros", lambda n: bytes(n) if large == "reply" else None):
        await caller.call("zeros", 0)
        async with open_nursery() as nursery:
            nursery.start_soon(call_large)
            for _ in range(3):
                await caller.call("zeros", 0)
            order.append("small")
    assert order == ["small", "large"]


@on_swarm(1, loss=0.05)
async def test_busy_callers_notice_neither_renewals_nor_a_change_of_server(swarm):
    (host,), caller, numbers, runs = swarm.peers, await swarm.client(), itertools.count(), []

    async def serve(may_leave, task_status):
        peer = await swarm.client()
        async with peer.serve("note", runs.append):
            task_status.started(peer)
            await may_leave.wait()
        await swarm.leave(peer)

    async def keep_calling():
        while not done.is_set():
            await caller.call("note", next(numbers))

    async with open_nursery() as servers:
        first, second, done = trio.Event(), trio.Event(), trio.Event()
        server = await servers.start(serve, first)
        async with open_nursery() as callers:
            for _ in range(3):
                callers.start_soon(keep_calling)
            for peer in (caller, server):
                await trio.sleep(1)
                peer.renew(host.invite(["serve:note", "call:note"]))
                await trio.sleep(7)
            await servers.start(serve, second)
            first.set()
            await trio.sleep(2)
            done.set()
        second.set()
    assert sorted(runs) == list(range(next(numbers)))


@on_swarm(1)
async def test_a_tenants_calls_stay_within_its_share_and_give_it_back(swarm):
    (host,), caller, sleeper = swarm.peers, await swarm.client(), Sleeper()
    share = Internals(host).endpoint.accounts.streams
    await trio.sleep(1)
    before = share.used
    share.each = 20 * STREAM_WEIGHT
    async with host.serve("nap", sleeper):
        await call_all([caller] * 30, "nap", 1)
        assert (sleeper.started, sleeper.cancelled) == (30, 0)
        assert sleeper.most <= 15
        await trio.sleep(3)
        assert share.used == before
