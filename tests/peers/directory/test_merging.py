"""The end of a partition, during which each side has had holders of its own."""

import itertools

import pytest
import trio

from ringway.directory import LEASE_TTL
from tests.peers.pubsub.scenarios import LAPSE, by_rank, drain, every_overlay, on_swarm, send


async def part_from_holders(swarm, name):
    """Return the hosts of the side whose holders will all give way to the other's."""
    ranked = by_rank(swarm, name)
    theirs = ranked[:3] + ranked[3::3]
    swarm.partition(theirs)
    await trio.sleep(25)
    return [host for host in ranked if host not in theirs]


async def all_through_the_merge(swarm, act, hosts):
    """Start `act` again and again, at each host in turn. Return how many times."""
    started = itertools.count()

    async def keep_starting():
        for host in itertools.cycle(hosts):
            acts.start_soon(act, host, next(started))
            await trio.sleep(0.4)

    swarm.heal()
    async with trio.open_nursery() as acts, trio.open_nursery() as starter:
        starter.start_soon(keep_starting)
        await swarm.settle()
        await trio.sleep(3)
        starter.cancel_scope.cancel()
    return next(started)


async def send_one(publisher, number):
    async with publisher.advertise("t.x") as out:
        await send(out, [number])


@every_overlay
@pytest.mark.parametrize("history", ["none", "they knew the holders", "the others restarted"])
@on_swarm(12, aged=True)
async def test_new_publishers_reach_a_subscriber_on_their_own_side(swarm, overlay, history):
    if history == "they knew the holders":
        for host in swarm.peers:
            await send_one(host, -1)
    reader, *publishers = await part_from_holders(swarm, "t")
    if history == "the others restarted":
        for host in [host for host in swarm.peers if host not in (reader, *publishers)]:
            await swarm.restart(host)
            await trio.sleep(3)
        await trio.sleep(LEASE_TTL)
    async with reader.subscribe("t.x") as events:
        count = await all_through_the_merge(swarm, send_one, publishers)
        found = await drain(events)
    found.remove(LAPSE)  # the other side's publishers could not find it
    assert sorted(found) == list(range(count))


@every_overlay
@on_swarm(12, aged=True)
async def test_callers_find_a_server_on_their_own_side(swarm, overlay):
    async def echo(request):
        return request

    async def call(caller, number):
        answers.append(await caller.call("echo", number, timeout=30))

    server, *callers = await part_from_holders(swarm, "echo")
    answers = []
    async with server.serve("echo", echo):
        count = await all_through_the_merge(swarm, call, callers)
    assert sorted(answers) == list(range(count))


@every_overlay
@pytest.mark.parametrize("absence", ["one is cut off", "two crash", "one of each"])
@on_swarm(8, aged=True)
async def test_hosts_that_were_no_overlay_keep_nobody_waiting(swarm, overlay, absence):
    async def send_timed(publisher, number):
        began = trio.current_time()
        await send_one(publisher, number)
        waits.append(trio.current_time() - began)

    publisher, *_, first, second = by_rank(swarm)
    waits = []
    if absence == "one is cut off":
        swarm.partition([first])
        await trio.sleep(25)
    elif absence == "one of each":
        swarm.partition([first])
        await swarm.kill(second)
        await trio.sleep(25)
    else:
        await swarm.kill(first, second)
        await trio.sleep(25)
        await swarm.restart(first)
        await swarm.restart(second)
    await all_through_the_merge(swarm, send_timed, [publisher])
    assert max(waits) < LEASE_TTL / 4
