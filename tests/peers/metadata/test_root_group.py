"""The root group: its size, its founding, and what goes on without it."""

import pytest
import trio

from ringway import BadInput, Id, Unavailable, open_peer
from ringway.metadata.root import GroupRegistry
from ringway.network.founding import MarkFile, MarkInMemory
from ringway.network.home import Home
from ringway.testing import open_swarm, simulate
from ringway_overlay.tasks import for_each, open_nursery
from tests.peers.pubsub.scenarios import on_swarm
from tests.peers.raft.scenarios import (
    GROUP,
    OVERLAYS,
    bucket_of,
    create_bucket,
    driver_of,
    outsiders,
    roles,
    status_of,
    until,
    value,
)
from tests.seeds import shifted


@pytest.mark.parametrize("overlay", OVERLAYS)
@on_swarm(1)
async def test_the_root_group_grows_by_itself_as_hosts_join(swarm, overlay):
    for hosts, voters in {1: 1, 2: 2, 3: 3, 4: 3, 5: 5, 12: 7}.items():
        while len(swarm.peers) < hosts:
            await swarm.add()
        await until(lambda voters=voters: len(swarm.voters()) == voters, timeout=150)
        await trio.sleep(2)
        status = await status_of(swarm.peers[-1], "root")
        assert (status.ok, status.wanted, len(status.members)) == (True, voters, voters)


@on_swarm(32)
async def test_the_root_group_has_at_most_15_voters(swarm):
    status = await status_of(swarm.peers[-1], "root")
    assert (status.ok, len(status.members)) == (True, 15)


@on_swarm(1)
async def test_a_wiped_first_host_does_not_call_the_network_empty(swarm):
    await bucket_of(swarm.peers[0]).put("k", b"v")
    host = await swarm.restart(swarm.peers[0], wipe=True)
    await trio.sleep(60)
    with pytest.raises(Unavailable, match=r"root group has no majority.*ringway recover"):
        await value(host)
    assert (await status_of(host, "root")).loss.startswith("all that it held")
    assert not swarm.voters()


@on_swarm(6)
async def test_the_side_of_a_partition_that_has_no_root_group_founds_none(swarm):
    (outsider,) = outsiders(swarm, "root")
    swarm.partition([outsider])
    await trio.sleep(100)
    with pytest.raises(Unavailable, match="root group has no majority"):
        await bucket_of(outsider).put("k", b"minority")
    await bucket_of(swarm.leader()).put("k", b"majority")
    assert outsider not in swarm.voters()
    swarm.heal()
    await swarm.settle()
    assert await value(outsider) == b"majority"


@pytest.mark.parametrize("step", [(GroupRegistry, "found_root"), (MarkInMemory, "use_up")])
def test_a_first_host_that_crashes_while_founding_finishes_at_its_next_start(step, monkeypatch):
    def crash(*_):
        monkeypatch.undo()
        raise Unavailable("crashed")

    async def main(world):
        async with open_swarm(0, world=world) as swarm:
            monkeypatch.setattr(*step, crash)
            with pytest.raises(Unavailable, match="crashed"):
                await swarm.add()
            host = await swarm.add()
            await bucket_of(host).put("k", b"v")

    simulate(main, shifted())


def test_the_mark_is_left_to_the_host_that_claimed_it_until_that_uses_it_up(tmp_path):
    first, second = Id.of(b"first"), Id.of(b"second")
    assert not MarkFile(tmp_path).claim(first)
    MarkFile(tmp_path).create()
    claims = [MarkFile(tmp_path).claim(host) for host in (first, second, first)]
    assert claims == [True, False, True]
    MarkFile(tmp_path).use_up(first)
    assert not any(MarkFile(tmp_path).claim(host) for host in (first, second))
    assert not [*tmp_path.iterdir()]


async def test_only_the_first_start_after_init_founds_the_root_group(tmp_path):
    Home().create("home", "kademlia", {})

    async def has_root_group(state):
        where = {"network": "home", "listen": "127.0.0.1:0", "state": tmp_path / state}
        async with open_peer(host=True, **where) as host:
            return (await status_of(host, "root")).has_majority

    assert await has_root_group("first")
    assert await has_root_group("first")
    assert not await has_root_group("wiped")


@on_swarm(6)
async def test_racing_creators_make_one_group(swarm):
    totals = []

    async def add(host):
        totals.append(await bucket_of(host).add("n"))

    await for_each(swarm.peers, add)
    assert sorted(totals) == [1, 2, 3, 4, 5, 6]
    await swarm.settle_groups()
    assert len(swarm.voters(GROUP)) == 3


@on_swarm(4, sync_time=0.02)
async def test_a_creation_that_a_power_cut_interrupts_is_finished_by_the_next_writer(swarm):
    for number, delay in enumerate([0.4, 0.6, 0.8, 1.1]):
        name, acknowledged = f"b{number}", 0
        with trio.move_on_after(delay):
            acknowledged = await bucket_of(swarm.peers[0], name).add("n")
        await swarm.kill(*(hosts := swarm.peers))
        await for_each(hosts, swarm.restart)
        await swarm.settle()
        assert acknowledged < await bucket_of(swarm.peers[1], name).add("n") <= 2


@on_swarm(3, sync_time=0.05)
async def test_founders_that_crash_before_their_disks_have_the_group_are_told_again(swarm):
    async def stall_as_they_are_told():
        await until(lambda: all(GROUP in driver_of(host).running for host in swarm.peers))
        await until(lambda: any(driver_of(h).stored(GROUP).log.last_index for h in swarm.peers))
        for host in swarm.peers:
            swarm.site(host).disk.stall()

    async with open_nursery() as nursery:
        nursery.start_soon(stall_as_they_are_told)
        with pytest.raises(Unavailable, match="new group bucket/b has no majority"):
            await bucket_of(swarm.peers[0]).create()
    await swarm.kill(*(hosts := swarm.peers))
    for host in hosts:
        swarm.site(host).disk.resume()
    await for_each(hosts, swarm.restart)
    assert await bucket_of(swarm.peers[0]).add("n") == 1


async def use_the_first_level(swarm, sender, receiver):
    assert (await sender.lookup("key")).owner == swarm.owner(Id.of(b"key"))
    async with receiver.subscribe("news") as events, receiver.serve("echo", _echo):
        await sender.publish("news", data=b"live")
        assert (await anext(events)).data == b"live"
        assert await sender.call("echo", "hello") == "hello"
    await sender.bucket("settings", everywhere=True).put("k", b"v")


async def _echo(request):
    return request


@pytest.mark.parametrize("overlay", OVERLAYS)
@on_swarm(8)
async def test_without_the_root_groups_majority_only_new_groups_are_refused(swarm, overlay):
    client = await create_bucket(swarm)
    needed = roles(swarm)[1:]
    await swarm.kill(*[each for each in swarm.voters() if each not in needed][:3])
    await swarm.settle()
    newcomer = await swarm.client()
    await use_the_first_level(swarm, newcomer, client)
    assert await bucket_of(newcomer).add("n") == 1
    with pytest.raises(Unavailable, match=r"root group has no majority.*ringway recover"):
        await bucket_of(newcomer, "new").put("k", b"v")
    health = await client.health()
    assert not health.ok
    assert [group.has_majority for group in health.groups] == [False, True]


@on_swarm(3)
async def test_a_group_is_opened_without_the_root_group_through_hosts_that_lack_it(swarm):
    await create_bucket(swarm)
    await swarm.grow(5, at_once=1)
    await swarm.settle_groups()
    await swarm.kill(swarm.voters(GROUP)[0], *outsiders(swarm))
    stranger = await swarm.add()
    while swarm.owner(Id.of(GROUP.encode())) in {each.id for each in swarm.voters(GROUP)}:
        stranger = await swarm.add()
    await swarm.settle()
    assert not (await status_of(stranger, "root")).has_majority
    bucket = (await swarm.client()).bucket("b", consistent=True, replicas=3)
    with trio.fail_after(8):
        assert await bucket.add("n") == 1


def test_a_live_only_network_has_the_first_level_and_no_groups():
    async def main(world):
        async with open_swarm(3, world=world, live_only=True) as swarm:
            host, client = swarm.peers[0], await swarm.client()
            await use_the_first_level(swarm, client, host)
            assert await client.raft_status() == swarm.voters() == []
            assert (await client.health()).groups == []
            for refused in (bucket_of(client).add("n"), client.leader("x"), host.recover()):
                with pytest.raises(BadInput, match="--live-only"):
                    await refused

    simulate(main, shifted())
