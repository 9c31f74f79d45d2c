"""A voter is a disk: one that was wiped, restored or damaged counts for nothing."""

import pytest
import trio

from ringway.raft import EPOCH_SPAN
from ringway_overlay.tasks import for_each, open_nursery
from tests.peers.pubsub.scenarios import on_swarm
from tests.peers.raft.scenarios import (
    GROUP,
    assert_refuses,
    assert_replicas_agree,
    back_up,
    bucket_of,
    contents,
    create_bucket,
    driver_of,
    garbage_on,
    outsiders,
    restore,
    roles,
    rows_of,
    states,
    status_of,
    until,
    value,
)

MARKED = b"a value that is easy to find on a disk"
LOSSES = ["wiped", "copy", "image", "damaged"]


async def lose_disk(swarm, world, host, loss, backup):
    """The backup is an exact one."""
    site = swarm.site(host)
    await swarm.kill(host)
    if loss == "copy":
        site.disk = backup.copy()
    elif loss == "image":
        site.disk = backup
        site.disk.mark_restored()
    elif loss == "damaged":
        damage_everywhere(site.disk, world, MARKED)
    return await swarm.restart(host, wipe=loss == "wiped")


def damage_everywhere(disk, world, content):
    with pytest.raises(ValueError, match="no page"):  # noqa: PT012 - it ends the loop
        while True:
            disk.flip_bit(world.random, within=content)


@pytest.mark.parametrize("loss", LOSSES)
@on_swarm(3)
async def test_a_lost_disk_has_no_vote_until_it_has_caught_up(swarm, world, loss):
    client = await create_bucket(swarm)
    leader, forgetful, behind = roles(swarm)
    backup = swarm.site(forgetful).disk.copy(exact=True)
    await swarm.kill(behind)
    await bucket_of(client).put("k", MARKED)
    await swarm.kill(leader)
    behind = await swarm.restart(behind)
    await lose_disk(swarm, world, forgetful, loss, backup)
    await assert_refuses(behind)  # since these two hosts may admit no client
    state = {"copy": "restored", "image": "restored"}.get(loss, loss)
    assert states(await status_of(behind)) == sorted(["sound", "unreachable", state])

    await swarm.restart(leader)
    await assert_replicas_agree(swarm)
    status = await status_of(client)
    assert (states(status), status.epoch) == (["sound"] * 3, 0)
    await swarm.kill(*(each for each in swarm.peers if each.id == leader.id))
    assert await value(client) == MARKED


@pytest.mark.parametrize("hosts", [3, 5])
@on_swarm(1)
async def test_a_host_that_is_wiped_again_as_it_gets_its_vote_costs_no_majority(swarm, hosts):
    await swarm.grow(hosts, at_once=hosts)
    await swarm.settle_groups()
    leader, wiped, *_ = roles(swarm, "root")
    log = driver_of(leader).running["root"].core.log
    founders = {*log.configuration.voters}
    wiped = await swarm.restart(wiped, wipe=True)
    await until(lambda: {*log.configuration.voters} - founders)
    wiped = await swarm.restart(wiped, wipe=True)
    await swarm.settle_groups(timeout=60)
    status = await status_of(wiped, "root")
    assert (status.epoch, states(status)) == (0, ["sound"] * hosts)


@on_swarm(3)
async def test_damage_to_each_members_log_or_data_in_turn_is_repaired(swarm, world):
    client = await create_bucket(swarm, MARKED)
    for host in swarm.peers:
        await swarm.kill(host)
        swarm.site(host).disk.flip_bit(world.random, within=MARKED)
        await swarm.restart(host)
        await assert_replicas_agree(swarm)
    assert await value(client) == MARKED


@on_swarm(3)
async def test_damage_that_a_running_leader_finds_is_repaired_and_never_served(swarm, world):
    client = await create_bucket(swarm, MARKED)
    await trio.sleep(1)
    driver_of(swarm.leader(GROUP)).running[GROUP].empty_cache()
    damage_everywhere(swarm.site(swarm.leader(GROUP)).disk, world, MARKED)
    assert await value(client) == MARKED
    await assert_replicas_agree(swarm)


@pytest.mark.parametrize("loss", ["copy", "damaged"])
@on_swarm(4)
async def test_a_useless_copy_is_dropped_if_another_host_has_taken_its_place(swarm, world, loss):
    await create_bucket(swarm, MARKED)
    host, (spare,) = roles(swarm)[1], outsiders(swarm)
    backup = swarm.site(host).disk.copy(exact=True)
    swarm.partition([host])
    await until(lambda: spare in swarm.voters(GROUP))
    await trio.sleep(2)
    swarm.heal()
    host = await lose_disk(swarm, world, host, loss, backup)
    await trio.sleep(10)
    assert host.statistics().raft_replicas_stopped == 0
    assert not garbage_on(swarm, host)


@pytest.mark.parametrize("hosts", [1, 3])
@on_swarm(1)
async def test_when_all_are_restored_the_longest_log_goes_on_in_a_new_epoch(swarm, hosts):
    await swarm.grow(hosts, at_once=hosts)
    client = await create_bucket(swarm)
    backups = back_up(swarm, swarm.peers)
    await bucket_of(client).put("k", b"in one backup")
    await trio.sleep(1)
    backups |= back_up(swarm, roles(swarm)[-1:])
    lost = await bucket_of(client).put("k", b"in none")
    await restore(swarm, backups)
    await swarm.settle_groups(timeout=20)
    assert await value(client) == b"in one backup"
    assert await bucket_of(client).put("k", b"new") > max(lost, EPOCH_SPAN)
    assert all(group.ok and group.epoch for group in await client.raft_status())


@on_swarm(3)
async def test_restored_members_wait_for_one_that_does_not_answer(swarm):
    client = await create_bucket(swarm)
    late, *others = swarm.peers
    backups = back_up(swarm, others)
    await bucket_of(client).put("k", b"new")
    await trio.sleep(1)
    await swarm.kill(late)
    await restore(swarm, backups)
    await trio.sleep(30)
    await assert_refuses(client)
    await swarm.restart(late)
    await swarm.settle_groups(timeout=20)
    assert await value(client) == b"new"


@pytest.mark.parametrize("rank", [0, 1], ids=["leader", "follower"])
@on_swarm(2)
async def test_one_of_two_voters_waits_for_recover_when_the_other_is_wiped(swarm, rank):
    """The other may have gone on alone, by a change of voters that this one never heard of."""
    client = await create_bucket(swarm)
    await swarm.restart(roles(swarm)[rank], wipe=True)
    await trio.sleep(30)
    await assert_refuses(client, r"its copy is lost.*ringway recover")
    assert await swarm.peers[0].recover() == 2
    assert await value(client) == b"v"
    await assert_replicas_agree(swarm)


@on_swarm(3)
async def test_a_group_whose_majority_is_wiped_refuses_until_it_is_recovered(swarm):
    client = await create_bucket(swarm)
    *wiped, survivor = roles(swarm)
    await swarm.kill(*wiped)
    for host in wiped:
        await swarm.restart(host, wipe=True)
    await trio.sleep(60)
    await assert_refuses(client, r"its copy is lost.*ringway recover")
    status = await status_of(client)
    assert states(status) == ["sound", "wiped", "wiped"]
    assert status.loss == f"any write that is missing from the copy on host {survivor.id.short}"
    assert await survivor.recover() == 2
    assert await value(client) == b"v"
    await assert_replicas_agree(swarm)


async def _outgrow_a_backup_of_the_only_voter(swarm):
    await bucket_of(swarm.peers[0]).put("k", b"old")
    backups = back_up(swarm, swarm.peers)
    await swarm.grow(3, at_once=1)
    return await create_bucket(swarm, b"new"), backups


@on_swarm(1)
async def test_a_backup_from_when_the_group_had_one_voter_does_not_go_on_alone(swarm):
    client, backups = await _outgrow_a_backup_of_the_only_voter(swarm)
    await restore(swarm, backups)
    assert await value(swarm.peers[-1]) == b"new"
    await assert_replicas_agree(swarm)
    assert await value(client) == b"new"
    assert not any(group.epoch for group in await client.raft_status())


@on_swarm(1)
async def test_a_backup_that_did_go_on_alone_stops_both_histories_until_a_recovery(swarm):
    client, backups = await _outgrow_a_backup_of_the_only_voter(swarm)
    swarm.partition(backups)
    await restore(swarm, backups)
    await trio.sleep(30)
    for _ in range(20):
        await bucket_of(swarm.peers[-1]).put("k", b"forked")
    swarm.heal()
    await swarm.settle()
    await trio.sleep(30)
    await assert_refuses(client)
    assert not (await status_of(client)).has_majority
    assert await swarm.peers[0].recover() == 2
    assert await value(client) == b"new"
    await assert_replicas_agree(swarm)


async def _fill(client, keys=40):
    await for_each(range(keys), lambda n: bucket_of(client).put(f"{n:02}", bytes([n]) * 30_000))


@on_swarm(2)
async def test_a_snapshot_taken_under_writes_and_deletes_is_exactly_the_leaders_data(swarm, world):
    client = await create_bucket(swarm)
    await _fill(client)
    expected, changes = await contents(client), 0
    world.conditions.bandwidth = 500_000
    newcomer = await swarm.add()
    while newcomer not in swarm.voters(GROUP):
        key, changes = f"{world.random.randrange(50):02}", changes + 1
        expected[key] = world.random.choice([None, b"%d" % changes])
        await bucket_of(client).commit({key: expected[key]})
    assert changes > 10
    assert driver_of(newcomer).stored(GROUP).log.checkpoint.index > 1
    await assert_replicas_agree(swarm)
    assert await contents(client) == {key: each for key, each in expected.items() if each}
    assert len({driver_of(host).stored(GROUP).record.size for host in swarm.peers}) == 1


@pytest.mark.parametrize("end", ["sender", "receiver"])
@on_swarm(2)
async def test_a_crash_in_the_middle_of_a_snapshot_leaves_no_garbage(swarm, world, end):
    await _fill(await create_bucket(swarm), keys=20)
    world.conditions.bandwidth = 500_000
    async with open_nursery() as nursery:
        nursery.start_soon(swarm.add)
    sender, receiver = swarm.leader(GROUP), swarm.peers[-1]
    await until(lambda: GROUP in driver_of(receiver).running and garbage_on(swarm, receiver))
    assert not rows_of(swarm, receiver)
    swarm.site(receiver).disk.memory.sync()
    await swarm.restart(sender if end == "sender" else receiver)
    await assert_replicas_agree(swarm)
    await trio.sleep(30)
    assert not any(garbage_on(swarm, host) for host in swarm.peers)
