"""Failures that users of similar systems have reported."""

import contextlib

import pytest
import trio

import ringway
from ringway.inspection import Internals
from ringway.lifecycle import run_peer
from ringway_overlay.access import Credentials, Ticket
from ringway_overlay.identity import Id
from tests.overlay.routing.support import assert_lookups_correct, in_swarm, key_of


def open_host(world, ticket, machine=None, listen="0.0.0.0:0"):
    ticket = Ticket.parse(ticket)
    return run_peer(world.boot(machine), Credentials.redeem(ticket), ticket.contacts, listen=listen)


def test_a_host_joins_when_its_contact_starts_a_few_seconds_late(overlay):
    @in_swarm(1, overlay)
    async def scenario(swarm, world):
        (contact,) = swarm.peers
        ticket = contact.invite(as_host=True)
        await swarm.kill(contact)

        async def start_late():
            await trio.sleep(6)
            await swarm.restart(contact)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(start_late)
            async with open_host(world, ticket) as host:
                assert (await swarm.peers[0].lookup(key_of(host))).owner == host.id


def test_a_host_that_cannot_join_names_the_addresses_that_it_tried(overlay):
    @in_swarm(2, overlay)
    async def scenario(swarm, world):
        ticket, hosts = swarm.peers[0].invite(as_host=True), swarm.peers
        await swarm.kill(*hosts)
        with trio.fail_after(30), pytest.raises(ringway.Unavailable) as failure:
            async with open_host(world, ticket):
                pass
        assert all(host.addresses[0] in str(failure.value) for host in hosts)


def test_a_new_id_at_an_old_address_replaces_the_old_entry(overlay):
    @in_swarm(6, overlay)
    async def scenario(swarm, world):
        old = swarm.peers[2]
        ticket = swarm.peers[0].invite(as_host=True)
        await swarm.kill(old)
        async with open_host(world, ticket, swarm.site(old), old.addresses[0]) as new:
            await trio.sleep(40)
            tables = [Internals(host).router.snapshot() for host in [*swarm.peers, new]]
            assert list(swarm.geometry.check(tables, swarm.parameters)) == []
            assert (await swarm.peers[0].lookup(key_of(new))).owner == new.id


def test_tables_stay_stable_at_ten_percent_loss(overlay):
    @in_swarm(20, overlay)
    async def scenario(swarm, world):
        await trio.sleep(30)
        world.conditions.loss = 0.1
        for _ in range(240):
            await trio.sleep(1)
            assert swarm.violations() == []


def test_hosts_that_all_start_at_the_same_instant_form_one_overlay(overlay):
    @in_swarm(1, overlay)
    async def scenario(swarm, world):
        async with trio.open_nursery() as nursery:
            for _ in range(24):
                nursery.start_soon(swarm.add)
        await swarm.settle(60)
        await assert_lookups_correct(swarm)


@pytest.mark.parametrize("seed", [1, 5])
def test_every_host_restarts_while_old_messages_are_in_flight(overlay, seed):
    @in_swarm(12, overlay, seed=seed)
    async def scenario(swarm, world):
        hosts, conditions = swarm.peers, world.conditions
        conditions.duplication, conditions.reordering, conditions.reordering_delay = 1, 0.3, 10
        await assert_lookups_correct(swarm)
        await swarm.kill(*hosts)
        conditions.duplication = conditions.reordering = 0
        async with trio.open_nursery() as nursery:
            for host in hosts:
                nursery.start_soon(swarm.restart, host)
        await swarm.settle(120)
        await assert_lookups_correct(swarm)


@pytest.mark.parametrize("cut_off", [1, 5])
def test_overlays_merge_after_a_partition_that_outlasted_every_timeout(overlay, cut_off):
    @in_swarm(10, overlay)
    async def scenario(swarm, world):
        swarm.partition(swarm.peers[:cut_off])
        await trio.sleep(600)
        swarm.heal()
        assert swarm.violations()
        await swarm.settle(120)
        await assert_lookups_correct(swarm)


def test_a_host_finds_holders_that_only_others_can_reach(overlay):
    @in_swarm(6, overlay)
    async def scenario(swarm, world):
        seeker, key = swarm.peers[0], Id.of(b"key")
        holders = [each.id for each in await Internals(seeker).router.holders(key, 4)]
        hidden = next(host for host in swarm.peers[1:] if host.id in holders[1:])
        swarm.block([seeker], [hidden])
        swarm.block([hidden], [seeker])
        with trio.fail_after(5):
            assert [each.id for each in await Internals(seeker).router.holders(key, 4)] == holders


def test_an_owner_that_only_others_can_reach_is_never_taken_for_the_only_holder(overlay):
    @in_swarm(12, overlay)
    async def scenario(swarm, world):
        holders = await Internals(swarm.peers[0]).router.holders(key := Id.of(b"key"), 3)
        (owner,) = (host for host in swarm.peers if host.id == holders[0].id)
        seekers = [host for host in swarm.peers if host is not owner][:6]

        async def seek(seeker):
            with trio.move_on_after(8), contextlib.suppress(ringway.Unavailable):
                assert len(await Internals(seeker).router.holders(key, 3)) == 3

        for seeker in seekers:
            swarm.block([seeker], [owner])
            await seek(seeker)
            swarm.heal()


def test_a_client_asks_another_host_when_its_own_finds_no_answer(monkeypatch):
    async def never_find(*_):
        await trio.sleep_forever()

    @in_swarm(3, "kademlia")
    async def scenario(swarm, world):
        router = (await swarm.client())._router
        (own,) = (host for host in swarm.peers if host.id == router.attached_host().id)
        monkeypatch.setattr(Internals(own).router, "holders", never_find)
        with trio.fail_after(5):
            assert len(await router.holders(Id.of(b"key"), 3)) == 3
