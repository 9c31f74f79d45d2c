"""A client cannot pass for another publisher, for a relay or for a host."""

import pytest
import trio

from ringway import Denied, Unavailable
from ringway.inspection import Internals
from ringway.lifecycle import run_peer
from ringway.pubsub.protocol import (
    ATTACH,
    BRANCH,
    FEED,
    Attach,
    Interest,
    Join,
    Origin,
    Published,
    RelayRequest,
    StreamOffer,
)
from ringway_overlay.access import CLIENT, HOST
from ringway_overlay.link import Refused
from ringway_overlay.packing import pack
from ringway_overlay.routing import messages
from tests.peers.pubsub.scenarios import (
    drain,
    every_overlay,
    expect_all,
    on_swarm,
    send,
    subscribed,
)

from .rogues import contact_of, issued, open_rogue, signed, take_feed

INTEREST = Interest("t.x")
EVENT = Published(1, "t.x", {"n": 1}, b"")


def tables(swarm):
    return {each.id for host in swarm.peers for each in Internals(host).router.geometry.contacts()}


@every_overlay
@pytest.mark.parametrize("way", ["feed", "branch"])
@on_swarm(2)
async def test_only_a_host_is_believed_about_whose_events_it_brings(swarm, world, overlay, way):
    relay, reader = swarm.peers[0], await swarm.client()
    victim = Origin(swarm.peers[1].id, b"a run", "victim")

    async def bring(rogue, origin):
        number = events._lease.number
        if way == "feed":
            opening, batch = (contact_of(reader), FEED, StreamOffer(number, origin)), [EVENT]
        else:
            join = Join(contact_of(reader), number, INTEREST, 0, None, None)
            opening, batch = (contact_of(relay), BRANCH, RelayRequest(origin)), [join, EVENT]
        with await rogue.rpc.open_stream(*opening) as stream:
            await stream.send(pack(batch))
            await stream.receive_bytes()
            event = await events.receive()
        return event.publisher, event.sender

    mallory = issued(world, swarm, CLIENT, name="mallory")
    async with (
        reader.subscribe("t.x") as events,
        open_rogue(world, signed(world, mallory, HOST, name="victim")) as client,
        open_rogue(world, issued(world, swarm, HOST), as_host=True) as host,
    ):
        with pytest.raises(Denied, match="only a host may relay"):
            await bring(client, victim)
        assert await drain(events) == []
        assert await bring(client, None) == (client.id, "mallory/victim")
        assert await bring(host, victim) == (victim.id, "victim")


@every_overlay
@pytest.mark.parametrize("is_host", [False, True])
@on_swarm(1, fan_out=2)
async def test_a_client_that_is_named_as_a_relay_is_sent_nothing(swarm, world, overlay, is_host):
    (publisher,), got = swarm.peers, []

    async def listen(stream, _):
        got.append(await stream.receive_bytes())

    await send(publisher, [0])
    async with (
        open_rogue(
            world, issued(world, swarm, HOST if is_host else CLIENT), as_host=is_host
        ) as spy,
        open_rogue(world, issued(world, swarm, "sub:t.x")) as accomplice,
        subscribed([await swarm.client() for _ in range(3)]) as subscriptions,
    ):
        spy.rpc.serve_stream(BRANCH, listen)
        accomplice.rpc.serve_stream(FEED, take_feed)
        await accomplice.rpc.call(contact_of(publisher), ATTACH, Attach(1, INTEREST, spy.reachable))
        await send(publisher, range(3))
        await expect_all(subscriptions, range(3))
        await trio.sleep(1)
        assert bool(got) == is_host
        assert spy.traffic.handshakes  # so it was tried


@every_overlay
@on_swarm(3)
async def test_a_client_that_announces_addresses_enters_no_table(swarm, world, overlay):
    self_made = signed(world, issued(world, swarm, CLIENT), HOST)
    async with open_rogue(world, self_made, as_host=True) as rogue:
        for host in swarm.peers:
            with pytest.raises(Refused, match="the right 'host' is missing"):
                await rogue.rpc.call(contact_of(host), messages.HOSTS, None)
        assert tables(swarm) == {host.id for host in swarm.peers}


@every_overlay
@on_swarm(3)
async def test_a_busy_client_is_in_no_table_and_owns_no_key(swarm, overlay):
    client, hosts = await swarm.client(), {host.id for host in swarm.peers}
    async with client.subscribe(">") as events:
        await client.bucket("b").put("k", b"v")
        await send(swarm.peers[0], [0])
        await expect_all([events], [0])
        await trio.sleep(30)
        assert {(await p.lookup(client.id)).owner for p in [client, *swarm.peers]} <= hosts
        assert tables(swarm) == hosts
        assert [advert.is_host for advert in await client.adverts() if advert.pattern == ">"] == [
            False
        ]


@every_overlay
@pytest.mark.parametrize("announces", [False, True])
@on_swarm(3)
async def test_a_client_at_a_dead_hosts_address_is_not_taken_for_a_host(
    swarm, world, overlay, announces
):
    *others, dead = swarm.peers
    (address,), asked = dead.addresses, []
    await swarm.kill(dead)
    self_made = signed(world, issued(world, swarm, CLIENT), HOST)
    place = swarm.site(dead), address
    async with open_rogue(world, self_made, as_host=announces, at=place) as rogue:
        rogue.rpc.serve(messages.HOSTS, lambda *_: asked.append(1) or [rogue.reachable])
        newcomer = run_peer(world.boot(), issued(world, swarm, CLIENT), [address])
        with pytest.raises(Unavailable, match="no answer"):
            await newcomer.__aenter__()
        await trio.sleep(40)
        assert rogue.traffic.datagrams_received
        assert (asked, rogue.traffic.handshakes) == ([], 0)
        assert tables(swarm) == {host.id for host in others}


@on_swarm(2)
async def test_a_client_cannot_tell_a_peer_that_it_is_revoked(swarm, world):
    for victim in swarm.peers[0], await swarm.client():
        async with open_rogue(world, issued(world, swarm, CLIENT)) as rogue:
            await rogue.ping(contact_of(victim))
            link = await rogue.connect(contact_of(victim))
            link.close("revoked", Internals(victim).trust.chain.id.hex(), Unavailable())
            await trio.sleep(1)
        assert not Internals(victim).trust.revoked
        assert await victim.lookup("a key")
