"""A mailbox that is created while some hosts are out of reach."""

import pytest
import trio

from ringway.inspection import Internals
from ringway_overlay.tasks import open_nursery
from tests.peers.mailbox.scenarios import read_all
from tests.peers.pubsub.scenarios import every_overlay, on_swarm, send


async def create_apart(swarm, creator):
    await trio.sleep(30)
    await creator.create_mailbox("m", "t.x")
    await trio.sleep(20)


async def send_from_each(hosts):
    async with open_nursery() as nursery:
        for number, host in enumerate(hosts):
            nursery.start_soon(send, host, [number])
    for host in hosts:
        await host.flush()


@on_swarm(8, aged=True)
async def test_a_paused_host_stores_what_it_publishes_as_it_wakes(swarm):
    creator, *_, sleeper = swarm.peers
    swarm.pause(sleeper)
    await create_apart(swarm, creator)
    swarm.resume(sleeper)
    await send_from_each([sleeper])
    assert await read_all(creator) == [0]


@every_overlay
@on_swarm(12, aged=True)
async def test_the_other_side_of_a_partition_learns_of_it_as_they_meet(swarm, overlay):
    creator, theirs, met = swarm.peers[0], swarm.peers[5:], trio.Event()
    Internals(creator).router.merge_notices.on_news.append(met.set)
    swarm.partition(theirs)
    await create_apart(swarm, creator)
    swarm.heal()
    await met.wait()
    await trio.sleep(1)
    await send_from_each(theirs)
    assert sorted(await read_all(creator, quiet=20)) == list(range(len(theirs)))


@pytest.mark.parametrize("overlay", ["pastry"])  # which merges before anti-entropy can help
@on_swarm(12, aged=True)
async def test_creating_it_again_tells_those_who_have_missed_it(swarm, overlay):
    creator, theirs = swarm.peers[0], swarm.peers[5:]
    for host in swarm.peers:
        Internals(host).router.merge_notices.on_announcing.clear()  # as if their word had been lost
    swarm.partition(theirs)
    await create_apart(swarm, creator)
    swarm.heal()
    await swarm.settle()
    await creator.create_mailbox("m", "t.x")
    await send_from_each(theirs)
    assert sorted(await read_all(creator, quiet=20)) == list(range(len(theirs)))


@on_swarm(4, aged=True)
async def test_creating_it_again_cannot_outlast_its_removal_on_the_other_side(swarm):
    worker, *_, operator = hosts = swarm.peers
    await worker.create_mailbox("m", "t.x")
    swarm.partition(hosts[2:])
    await trio.sleep(30)
    await worker.create_mailbox("m", "t.x")
    await operator.remove_mailbox("m")
    swarm.heal()
    await trio.sleep(40)
    for host in hosts:
        swarm.site(host).clock_skew = 4 * 7 * 86_400  # by when a removal is forgotten
    await swarm.kill(*hosts)
    async with open_nursery() as nursery:
        for host in hosts:
            nursery.start_soon(swarm.restart, host)
    await swarm.settle()
    assert await swarm.peers[0].mailboxes() == []
