"""Consistent buckets while hosts crash: each write applies once, and an error tells the truth."""

import pytest
import trio

from ringway import BadInput, OutcomeUnknown, Unavailable
from tests.peers.consistent.scenarios import (
    GROUP,
    bucket_of,
    contents,
    followers,
    group_names,
    lose_majority,
    replace_leader,
    replica_of,
    restart_all,
    rows_of,
    together,
    unchecked,
)
from tests.peers.pubsub.scenarios import on_swarm


async def failure_of(operation):
    with pytest.raises(Unavailable) as caught:
        await operation
    return caught.value


@pytest.mark.parametrize("seed", [1, 2])
@on_swarm(3, loss=0.02, duplication=0.02)
async def test_adds_from_many_peers_count_once_each_though_leaders_crash(swarm, world, seed):
    buckets = [bucket_of(await swarm.client()) for _ in range(4)]
    await buckets[0].create()

    async def count(bucket):
        return [await bucket.add("n") for _ in range(20)]

    async def crash():
        for _ in range(2):
            await swarm.settle_groups()
            await trio.sleep(world.random.uniform(0.3, 0.6))
            await replace_leader(swarm)
        return []

    totals = await together([*map(count, buckets * 3), crash()])
    assert sorted(total for each in totals for total in each) == [*range(1, 241)]
    await swarm.settle_groups()
    await trio.sleep(5)
    first, *others = [await rows_of(host) for host in swarm.peers]
    assert others == [first, first]


@on_swarm(3)
async def test_more_commands_than_a_client_may_have_unanswered_all_apply_once(swarm):
    bucket = bucket_of(await swarm.client())
    await bucket.put("n", b"0")

    async def crash():
        await trio.sleep(0.15)
        await replace_leader(swarm)

    _, *totals = await together([crash(), *(bucket.add("n") for _ in range(2500))])
    assert sorted(totals) == [*range(1, 2501)]


@on_swarm(3)
async def test_with_no_majority_only_a_write_that_was_sent_has_an_unknown_outcome(swarm):
    bucket = bucket_of(await swarm.client())
    await bucket.create()
    await swarm.settle_groups()
    await bucket.put("k", b"v")
    dead = await lose_majority(swarm)
    sent, read = await together(map(failure_of, [bucket.put("sent", b""), bucket.get("k")]))
    assert (type(sent), type(read)) == (OutcomeUnknown, Unavailable)
    assert "may or may not take effect" in str(sent)
    later = (
        bucket.put("later", b""),
        bucket.add("n"),
        bucket.update("k", lambda _: b""),
        bucket.list(),
    )
    for error in await together(map(failure_of, later)):
        assert type(error) is Unavailable
        assert "the bucket b has no majority" in str(error)
        assert "ringway recover" in str(error)
    for host in dead:
        await swarm.restart(host)
    assert await contents(bucket) in ({"k": b"v"}, {"k": b"v", "sent": b""})


@on_swarm(3)
async def test_a_fenced_read_that_fails_is_not_called_a_write(swarm, world):
    client = await swarm.client()
    bucket = bucket_of(client)
    async with client.lock("x", ttl=600) as lock:
        await bucket.create()
        await swarm.settle_groups()
        await bucket.get("k")
        for host in followers(swarm):  # which still confirm the leader, but can store nothing
            swarm.site(host).disk.stall()

        async def crash():
            await trio.sleep(0.5)
            return await lose_majority(swarm)

        error, _ = await together([failure_of(bucket.get("k", holding=lock)), crash()])
        assert type(error) is Unavailable


@on_swarm(3)
async def test_with_no_root_group_no_bucket_is_created_or_called_absent(swarm):
    client = await swarm.client()
    dead = await lose_majority(swarm, "root")
    operations = bucket_of(client).put("k", b""), bucket_of(client).get("k")
    for error in await together(map(failure_of, operations)):
        assert not isinstance(error, OutcomeUnknown)
    for host in dead:
        await swarm.restart(host)
    await swarm.settle_groups()
    assert await bucket_of(client).list() == []
    assert await group_names(swarm) == ["root"]


@on_swarm(3)
async def test_a_leader_that_is_cut_off_gives_no_stale_answer(swarm):
    await bucket_of(swarm.peers[0]).put("k", b"old")
    await swarm.settle_groups()
    stale, fresh = bucket_of(leader := swarm.leader(GROUP)), bucket_of(followers(swarm)[0])
    await stale.get("k")
    swarm.partition([leader])
    await fresh.put("k", b"new")
    await together(map(failure_of, [stale.get("k"), stale.list()]))
    swarm.heal()
    await trio.sleep(20)
    assert await contents(stale) == {"k": b"new"}


@on_swarm(3)
async def test_a_crash_of_all_hosts_loses_nothing_that_was_acknowledged(swarm):
    totals = await together(bucket_of(host).add("n") for host in swarm.peers * 5)
    await restart_all(swarm)
    assert await bucket_of(swarm.peers[0]).add("n") == max(totals) + 1 == 16


@on_swarm(3)
async def test_a_write_is_not_repeated_by_a_peer_that_was_paused_past_its_lifetime(swarm):
    bucket, client = bucket_of(swarm.peers[0]), await swarm.client()
    await bucket_of(client).add("n")

    async def add(peer):
        with pytest.raises(OutcomeUnknown):
            await bucket_of(peer).add("n")

    async def pause():
        await trio.sleep(0.004)
        swarm.pause(client)
        swarm.partition([client])
        await trio.sleep(130)
        swarm.heal()
        await bucket.put("other", b"")
        swarm.resume(client)

    await together([swarm.run(client, add), pause()])
    await trio.sleep(20)
    assert (await bucket.get("n")).value in (b"1", b"2")


@on_swarm(1)
async def test_a_write_goes_through_after_the_whole_machine_was_suspended(swarm):
    bucket = bucket_of(swarm.peers[0])
    await bucket.add("n")
    swarm.site(swarm.peers[0]).time_suspended += 3600
    assert await bucket.add("n") == 2


@on_swarm(1)
async def test_clients_that_have_gone_leave_no_rows(swarm):
    bucket, (host,) = bucket_of(swarm.peers[0]), swarm.peers

    async def machine_rows():
        return sum(key.startswith(b"\0") for key in await rows_of(host))

    await bucket.add("n")
    alone = await machine_rows()
    for _ in range(3):
        await bucket_of(client := await swarm.client()).add("n")
        await swarm.kill(client)
    assert await machine_rows() > alone
    await trio.sleep(125)
    await bucket.add("n")
    assert await machine_rows() == alone


@on_swarm(3)
async def test_a_host_that_missed_the_creation_of_a_bucket_does_not_make_it_another_kind(swarm):
    host, absent = swarm.leader(), followers(swarm, "root")[0]
    await host.bucket("warm").put("k", b"")
    swarm.partition([absent])
    await host.bucket("sharded").put("k", b"v")
    await bucket_of(host).put("k", b"v")
    swarm.heal()

    async def is_refused():
        with pytest.raises(BadInput, match="is not consistent"):
            await absent.bucket("sharded", consistent=True).put("k", b"w")

    _, entry = await together([is_refused(), absent.bucket("b").get("k")])
    assert entry.revision == 1
    assert await group_names(swarm) == ["root", GROUP]


@on_swarm(3)
async def test_a_write_outlasts_its_leader_after_the_followers_have_lost_much_time(swarm):
    await (bucket := bucket_of(await swarm.client())).put("k", b"1")
    await trio.sleep(300)
    for host in followers(swarm):
        await swarm.restart(host)
        await swarm.settle_groups()
    await bucket.get("k")
    await swarm.kill(swarm.leader(GROUP))
    assert await bucket.put("k", b"2") == 2


@on_swarm(3)
async def test_a_write_that_takes_long_on_slow_links_deposes_no_leader(swarm, world):
    await (bucket := bucket_of(await swarm.client())).put("k", b"1")
    core = replica_of(swarm.leader(GROUP)).core
    term, world.conditions.bandwidth = core.term, 50_000
    assert await bucket.put("k", bytes(200_000)) == 2
    assert core.term == term


@on_swarm(3)
async def test_a_client_keeps_nothing_of_the_calls_that_it_gave_up_in_an_outage(swarm):
    client = await swarm.client()
    await (bucket := bucket_of(client)).put("k", b"1")
    await lose_majority(swarm)
    for _ in range(20):
        with trio.move_on_after(1):
            await bucket.put("k", bytes(1000))
    await trio.sleep(1)
    assert not unchecked(client)._unsent


@on_swarm(3)
async def test_a_wait_ends_with_an_error_if_its_bucket_is_created_as_another_kind(swarm):
    async def create():
        await trio.sleep(1)
        await swarm.peers[0].bucket("b").put("k", b"v")

    async def wait():
        with pytest.raises(BadInput, match="is not consistent"):
            await swarm.peers[1].bucket("b").wait_for("k")

    await together([create(), wait()])
