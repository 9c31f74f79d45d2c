"""A write that goes as a datagram request is made once, however often it is sent."""

import itertools

import pytest
import trio

from ringway import TooLarge, Unavailable
from ringway.inspection import Internals
from ringway.store.hosting.protocol import FAST_WRITE, FastWrite
from ringway.store.protocol import Put, ShardTarget
from ringway.store.shard import Change, rows
from ringway_overlay.link.datagrams import DatagramKind
from tests.peers.pubsub.scenarios import on_swarm

from .scenarios import by_rank, shard


async def holder_and_outsider(swarm):
    await swarm.peers[0].bucket("b").put("k", b"first")
    await trio.sleep(1)
    holder, *_, outsider = by_rank(swarm)
    assert await outsider.bucket("b").get("k")
    return holder, outsider


async def count_versions(host):
    return len((await host.bucket("b").get("k")).dots)


async def fast_write(sender, holder, serial, dedup_id=None):
    put = Put(ShardTarget(shard("k"), {}, None), (Change("k", b"again"),))
    request = FastWrite(
        dedup_id or Internals(holder).store.server.fast_writes.dedup_id, serial, put
    )
    return await Internals(sender).router.call(
        Internals(holder).router.geometry.me, FAST_WRITE, request
    )


@pytest.mark.parametrize("kind", [DatagramKind.REQUEST, DatagramKind.REPLY])
@on_swarm(4)
async def test_a_write_is_made_once_though_its_request_or_reply_is_lost(swarm, world, kind):
    holder, outsider = await holder_and_outsider(swarm)
    ends, count, lost = {swarm.site(holder).ip, swarm.site(outsider).ip}, itertools.count(), []

    def lose_the_one_after_the_fast_read(datagram, source, to):
        if is_lost := datagram[0] == kind and {source[0], to[0]} == ends and next(count) == 1:
            lost.append(datagram)
        return is_lost

    world.taps.append(lose_the_one_after_the_fast_read)
    await outsider.bucket("b").put("k", b"second", replacing=None)
    assert (len(lost), await count_versions(holder)) == (1, 2)


@on_swarm(4)
async def test_a_repeat_gets_the_first_outcome_and_a_late_one_is_refused(swarm):
    holder, outsider = await holder_and_outsider(swarm)
    assert await fast_write(outsider, holder, 100) == await fast_write(outsider, holder, 100)
    await fast_write(outsider, holder, 101)
    with pytest.raises(Unavailable, match="given this write up"):
        await fast_write(outsider, holder, 100)
    assert await count_versions(holder) == 3


@on_swarm(4)
async def test_a_holder_that_has_restarted_does_not_make_a_write_again(swarm):
    holder, outsider = await holder_and_outsider(swarm)
    dedup_id = Internals(holder).store.server.fast_writes.dedup_id
    await fast_write(outsider, holder, 100, dedup_id)
    holder = await swarm.restart(holder)
    with pytest.raises(Unavailable, match="may or may not"):
        await fast_write(outsider, holder, 100, dedup_id)
    assert await count_versions(outsider) == 2


@on_swarm(4)
async def test_writes_side_by_side_are_all_made_and_a_refusal_keeps_its_kind(swarm, monkeypatch):
    holder, outsider = await holder_and_outsider(swarm)
    monkeypatch.setattr(rows, "MAX_VERSIONS", 6)

    async def add():
        await outsider.bucket("b").put("k", b"more", replacing=None)

    async with trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(add)
    assert await count_versions(holder) == 6
    with pytest.raises(TooLarge):
        await add()


@on_swarm(5)
async def test_a_holder_that_cannot_reach_the_other_holders_passes_a_write_on(swarm):
    holder, outsider = await holder_and_outsider(swarm)
    swarm.block([holder], others := by_rank(swarm)[1:3])
    swarm.block(others, [holder])
    await trio.sleep(2.5)
    await outsider.bucket("b").put("k", b"second")
    assert (await others[0].bucket("b").get("k")).value == b"second"


@pytest.mark.parametrize("seed", range(1, 5))
@on_swarm(5)
async def test_a_holder_that_leaves_never_has_a_writer_told_that_it_is_closed_itself(swarm, seed):
    holder, outsider = await holder_and_outsider(swarm)
    errors = []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(swarm.leave, holder)
        while nursery.child_tasks:
            try:
                await outsider.bucket("b").put("k", b"next")
            except Unavailable as error:
                errors.append(str(error))
    assert [error for error in errors if "take effect" not in error] == []
