"""Process groups through crashes, pauses and partitions."""

import pytest
import trio

from ringway import Excluded, Unavailable
from tests.peers.pubsub.scenarios import on_swarm

from .scenarios import ids, open_programs, until


async def clients(swarm, count):
    return [await swarm.client() for _ in range(count)]


async def in_one_view(*programs):
    return await until(lambda: all(each.group.view.members == ids(*programs) for each in programs))


@on_swarm(3)
async def test_what_one_survivor_got_of_a_crashed_sequencer_all_get_in_its_order(swarm):
    async with open_programs(swarm) as join:
        sequencer, lucky, other = await join(*await clients(swarm, 3))
        swarm.block([sequencer.peer], [other.peer, *swarm.peers])
        await other.group.send("ordered")
        await trio.sleep(0.5)
        await sequencer.group.send("own")
        await trio.sleep(0.5)
        await swarm.kill(sequencer.peer)
        await lucky.group.send("unordered")
        assert (lucky.values, other.values) == (["ordered", "own"], [])
        assert await in_one_view(lucky, other) < 5
        assert lucky.values == other.values == ["ordered", "own", "unordered"]


@on_swarm(3)
async def test_a_message_whose_cause_died_with_two_senders_is_delivered_by_nobody(swarm):
    async with open_programs(swarm) as join:
        one, other, first, second = await join(*await clients(swarm, 4))
        swarm.block([first.peer], [one.peer, other.peer, *swarm.peers])
        await first.group.send("cause", order="causal")
        await until(lambda: second.values)
        await second.group.send("effect", order="causal")
        await trio.sleep(1)
        await swarm.kill(first.peer, second.peer)
        await in_one_view(one, other)
        assert one.values == other.values == []


@pytest.mark.parametrize("safe", [False, True])
@on_swarm(3)
async def test_only_in_a_safe_group_does_a_member_that_is_cut_off_get_nothing_alone(swarm, safe):
    async with open_programs(swarm, safe=safe) as join:
        lone, *others = await join(*swarm.peers)
        swarm.partition([lone.peer])
        await lone.group.send("alone")
        await in_one_view(*others)
        await lone.ended.wait()
        assert isinstance(lone.error, Excluded)
        assert lone.values == ([] if safe else ["alone"])
        with pytest.raises(Unavailable, match="no majority"):
            await lone.peer.group("g").__aenter__()
        swarm.heal()
        await swarm.settle()
        await others[0].group.send("meanwhile")
        (again,) = await join(lone.peer)
        assert again.group.state == ["meanwhile"]


@on_swarm(3)
async def test_a_brief_pause_or_a_new_address_or_ticket_changes_no_view(swarm, world):
    async with open_programs(swarm) as join:
        programs = paused, moved, renewed = await join(*await clients(swarm, 3))
        swarm.pause(paused.peer)
        await moved.group.send(1)
        await trio.sleep(2.5)
        swarm.resume(paused.peer)
        swarm.move(moved.peer, world.add_nat(symmetric=True))
        await moved.group.send(2)
        await trio.sleep(10)
        renewed.peer.renew(swarm.peers[0].invite(["group:g"], to=renewed.peer.key))
        for n in range(3, 30):
            await renewed.group.send(n)
            await trio.sleep(1)
        assert [each.values for each in programs] == [list(range(1, 30))] * 3
        assert len(renewed.views) == 1
        swarm.pause(paused.peer)
        await in_one_view(moved, renewed)
        swarm.resume(paused.peer)
        assert await until(lambda: isinstance(paused.error, Excluded)) < 2


@on_swarm(3)
async def test_a_member_with_no_direct_path_to_the_others_has_none_of_them_removed(swarm):
    async with open_programs(swarm) as join:
        odd, *others = await join(*await clients(swarm, 4))
        rest = [each.peer for each in others]
        swarm.block([odd.peer], rest)
        swarm.block(rest, [odd.peer])
        await odd.group.send("by a detour")
        await trio.sleep(20)
        assert [each.error for each in others] == [None] * 3


@on_swarm(3)
async def test_a_peer_that_restarts_is_seen_to_go_and_to_come_back(swarm):
    async with open_programs(swarm) as join:
        first, second = await join(*await clients(swarm, 2))
        (again,) = await join(await swarm.restart(first.peer))
        views = [each.members for each in second.views]
        assert views == [ids(first, second), ids(second), ids(second, again)]


@on_swarm(3)
async def test_a_group_whose_members_all_died_is_founded_again_with_no_state(swarm):
    async with open_programs(swarm) as join:
        old = await join(*await clients(swarm, 2))
        await swarm.kill(*(each.peer for each in old))
        (new,) = await join(swarm.peers[0])
        assert (new.group.view.members, new.group.state) == (ids(new), None)
        await swarm.kill(new.peer)
        await trio.sleep(30)
        assert await swarm.peers[0].group_members("g") == []


@on_swarm(3)
async def test_a_recovery_or_a_revocation_ends_a_membership(swarm):
    async with open_programs(swarm) as join:
        ticket = swarm.peers[0].invite(["group:g"])
        host, guest = await join(swarm.peers[0], await swarm.client(ticket))
        await host.peer.revoke(ticket)
        await in_one_view(host)
        await guest.ended.wait()
        assert "revoked" in str(guest.error)
        await swarm.settle_groups()
        await swarm.kill(*swarm.peers[1:])
        await trio.sleep(3)
        await host.peer.recover()
        await host.ended.wait()
        assert isinstance(host.error, Excluded)
        (again,) = await join(host.peer)
        assert again.group.view.id > host.views[-1].id
