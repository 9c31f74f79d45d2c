"""Each listing names the host that may relay for its owner."""

import trio

from ringway.directory.protocol import RENEWAL_INTERVAL
from ringway_overlay.link import Contact
from tests.peers.directory.support import OFFERS, WANTS, open_words
from tests.peers.pubsub.scenarios import on_swarm


def host_of(lease):
    (listing,) = lease.matches.values()
    return listing.host


@on_swarm(3)
async def test_a_host_relays_for_itself(swarm):
    host, reader = swarm.peers[0], await swarm.client()
    async with open_words(swarm) as words:
        await words.lease(host, WANTS, "apples")
        offer = await words.lease(reader, OFFERS, "apples")
        assert host_of(offer) == Contact(host.id, host.addresses)


@on_swarm(5, aged=True)
async def test_a_client_keeps_a_slow_host_and_replaces_a_dead_one(swarm):
    client, reader = await swarm.client(), await swarm.client()
    async with open_words(swarm) as words:
        await words.lease(client, WANTS, "apples")
        offer = await words.lease(reader, OFFERS, "apples")
        (first,) = (host for host in swarm.peers if host.id == host_of(offer).id)

        swarm.partition([first])
        await client.lookup("so that another host answers first")
        swarm.heal()
        await trio.sleep(3 * RENEWAL_INTERVAL)
        assert host_of(offer) == Contact(first.id, first.addresses)

        await swarm.kill(first)
        await trio.sleep(30)
        assert host_of(offer).id in {host.id for host in swarm.peers}


@on_swarm(1)
async def test_a_client_cannot_name_itself_as_its_host(swarm, monkeypatch):
    client = await swarm.client()
    monkeypatch.setattr(client._router, "attached_host", lambda: Contact(client.id, ()))
    async with open_words(swarm) as words:
        await words.lease(client, WANTS, "apples")
        assert host_of(await words.lease(swarm.peers[0], OFFERS, "apples")) is None
