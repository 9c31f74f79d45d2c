"""A partition that ends with no merge notice is a lapse too, and mere crashes are none."""

import pytest
import trio

from ringway import Unavailable
from ringway.inspection import Internals
from ringway_overlay.tasks import for_each

from .scenarios import LAPSE, by_rank, drain, every_overlay, on_swarm, send


async def restart_together(swarm, hosts, down_for=0):
    await swarm.kill(*hosts)
    swarm.heal()
    await trio.sleep(down_for)
    await for_each(hosts, swarm.restart)


async def publish_and_go(swarm, publisher, ending="kill"):
    await send(publisher, [0])
    await publisher.flush(wait="live")
    await getattr(swarm, ending)(publisher)


@pytest.mark.parametrize(
    ("pattern", "ending", "restarted"),
    [
        ("t.x", "kill", "nobody"),
        (">", "leave", "nobody"),
        ("t.x", "leave", "the lone host"),
        (">", "kill", "the lone host"),
        ("t.x", "kill", "the others"),
        (">", "leave", "the others"),
    ],
)
@on_swarm(3, aged=True)
async def test_a_client_that_was_cut_off_with_one_host_is_told(swarm, pattern, ending, restarted):
    (lone, *others), reader, publisher = swarm.peers, await swarm.client(), await swarm.client()
    async with reader.subscribe(pattern) as events:
        swarm.partition([reader, lone])
        await trio.sleep(12)
        await publish_and_go(swarm, publisher, ending)
        assert await drain(events) == []
        hosts = {"nobody": [], "the lone host": [lone], "the others": others}[restarted]
        await restart_together(swarm, hosts)
        assert await drain(events, quiet=25) == [LAPSE]


@pytest.mark.parametrize(
    ("overlay", "ending", "restarts"),
    [("kademlia", "leave", False), ("chord", "kill", True), ("can", "kill", False)],
)
@on_swarm(8, aged=True)
async def test_the_others_are_told_of_a_client_that_published_with_one_host(
    swarm, overlay, ending, restarts
):
    reader, publisher = await swarm.client(), await swarm.client()
    known = {each.id for each in Internals(publisher).context.router.known_hosts()}
    lone = next(host for host in reversed(by_rank(swarm)) if host.id in known)
    async with reader.subscribe("t.x") as events:
        swarm.partition([publisher, lone])
        await trio.sleep(30)
        await publish_and_go(swarm, publisher, ending)
        await restart_together(swarm, [lone] * restarts)
        assert await drain(events, quiet=35) == [LAPSE]
        await swarm.restart(swarm.peers[-1] if restarts else lone)  # it has told them once
        assert await drain(events, quiet=15) == []


@on_swarm(3, aged=True)
async def test_a_host_that_was_alone_for_a_moment_with_a_publisher_tells_nobody(swarm):
    (_, *others), reader, publisher = swarm.peers, await swarm.client(), await swarm.client()
    async with reader.subscribe("t.x") as events, publisher.advertise("t.x"):
        await trio.sleep(1)
        for host in others:
            swarm.pause(host)
        await trio.sleep(5)
        for host in others:
            swarm.resume(host)
        assert await drain(events, quiet=20) == []


@on_swarm(3, aged=True)
async def test_a_client_does_not_publish_with_one_host_that_cannot_take_note(swarm):
    (lone, *_), publisher = swarm.peers, await swarm.client()
    swarm.partition([publisher, lone])
    swarm.site(lone).disk.is_full = True
    await trio.sleep(15)
    with pytest.raises(Unavailable, match="cannot write"):
        await publish_and_go(swarm, publisher)
    await swarm.kill(publisher)


@pytest.mark.parametrize(
    ("overlay", "pattern", "ending", "restarted"),
    [
        ("kademlia", "t.x", "kill", "all"),
        ("chord", "t.x", "leave", "all"),
        ("pastry", "t.x", "kill", "ours"),
        ("kademlia", ">", "leave", "theirs"),
        ("can", "t.x", "kill", "theirs"),
    ],
)
@on_swarm(6, aged=True)
async def test_a_partition_that_restarted_hosts_have_forgotten_is_reported(
    swarm, overlay, pattern, ending, restarted
):
    hosts, reader, publisher = by_rank(swarm), await swarm.client(), await swarm.client()
    ours, theirs = [*hosts[:2], hosts[5]], hosts[2:5]
    async with reader.subscribe(pattern) as events:
        swarm.partition([reader, *ours])
        await trio.sleep(15)
        await publish_and_go(swarm, publisher, ending)
        await drain(events)  # its own side may have been slow to find new holders
        await restart_together(swarm, {"all": hosts, "ours": ours, "theirs": theirs}[restarted], 1)
        assert await drain(events, quiet=25) == [LAPSE]


@on_swarm(5, aged=True)
async def test_the_return_of_the_other_sides_last_host_is_reported(swarm):
    (*_, publisher, last), reader = by_rank(swarm), await swarm.client()
    async with reader.subscribe("t.x") as events:
        swarm.partition([publisher, last])
        await trio.sleep(15)
        await publish_and_go(swarm, publisher)
        swarm.heal()
        assert await drain(events, quiet=35) == [LAPSE]


@every_overlay
@on_swarm(6, aged=True)
async def test_restarts_in_turn_are_no_lapse_even_after_two_hosts_have_died(swarm, overlay):
    (*hosts, first, second), reader = by_rank(swarm), await swarm.client()
    async with reader.subscribe("t.x") as events:
        await swarm.kill(first, second)
        await trio.sleep(15)
        for host, down_for in zip(hosts, (15, 0, 4, 0), strict=True):
            await restart_together(swarm, [host], down_for)
            await trio.sleep(6)
        assert await drain(events, quiet=15) == []
