"""Which links an idle host keeps."""

import pytest
import trio

from ringway.inspection import Internals
from ringway_overlay.routing import idle_links
from ringway_overlay.routing.idle_links import IdleLinks
from tests.overlay.routing.support import SMALL_TABLES, assert_lookups_correct, in_swarm
from tests.overlay.support import scenario


@pytest.fixture(autouse=True)
def one_link_is_few(monkeypatch):
    monkeypatch.setattr(idle_links, "FEW_LINKS", 1)


@scenario()
async def test_only_a_silent_link_that_the_overlay_dialled_to_a_stranger_is_closed(net):
    host, stranger, friend, holder, chatty, caller = await net.hosts(6)
    known = IdleLinks(host.endpoint, lambda: [friend.contact])
    await caller.call(host)
    for other in (stranger, friend, holder, chatty, caller):
        known.meet(other.contact.id)
        await host.call(other)
    known.keep(holder.contact.id)
    await trio.sleep(30)
    await chatty.call(host)
    await net.quiet()
    known.review()
    linked = {remote.contact for remote in host.endpoint.remotes()}
    assert linked == {other.contact for other in (friend, holder, chatty, caller)}


@scenario()
async def test_a_few_links_stay_and_a_closed_ones_round_trip_is_remembered(net):
    host, first, second = await net.hosts(3)
    known = IdleLinks(host.endpoint, list)
    for other in (first, second):
        known.meet(other.contact.id)
        await host.endpoint.ping(other.contact)
    measured = known.round_trip(first.contact.id)
    await trio.sleep(30)
    known.review()
    assert [remote.contact for remote in host.endpoint.remotes()] == [second.contact]
    assert known.round_trip(first.contact.id) == measured < 1


def test_an_idle_swarm_has_fewer_links_than_one_that_has_just_formed():
    @in_swarm(16, "kademlia", **SMALL_TABLES["kademlia"])
    async def scenario(swarm, world):
        def links():
            return sum(host.statistics().links_direct for host in swarm.peers)

        at_first = links()
        await trio.sleep(90)
        assert links() < at_first
        await assert_lookups_correct(swarm, 10)


def test_a_host_that_looks_keys_up_keeps_the_links_that_they_needed():
    @in_swarm(16, "kademlia", **SMALL_TABLES["kademlia"])
    async def scenario(swarm, world):
        def linked():
            return {remote.id for remote in Internals(host).endpoint.remotes()}

        await trio.sleep(90)
        host = swarm.peers[0]
        while_idle = linked()
        for other in swarm.peers:
            await host.lookup(other.id)
        dialled = linked() - while_idle
        await trio.sleep(60)
        assert len(dialled & linked()) > len(dialled) / 2  # other hosts may have dialled a few


@scenario()
async def test_a_host_that_picks_others_by_key_keeps_every_link_for_a_while(net):
    host, *others = await net.hosts(3)
    known, links = IdleLinks(host.endpoint, list), []
    for other in others:
        known.meet(other.contact.id)
        await host.call(other)
    known.keep_all()
    for _ in range(2):
        await trio.sleep(200)
        known.review()
        links.append(len(host.endpoint.remotes()))
    assert links == [2, 1]
