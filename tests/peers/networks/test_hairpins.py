"""A host behind a NAT that passes its port on, but not for those who are inside too."""

import contextlib

import pytest
import trio

from ringway.lifecycle import run_peer
from ringway_overlay.access import Credentials, Ticket
from tests.peers.pubsub.scenarios import expect, on_swarm, send


@contextlib.asynccontextmanager
async def open_forwarded_host(swarm, world, name=None):
    nat, machine = world.add_nat(), world.add_machine()
    world.move(machine, nat)
    admit = nat.admit
    nat.admit = lambda source, to, now: (
        (machine.ip, 7400) if to[1] == 7400 else admit(source, to, now)
    )
    world.names[name] = [nat.ip]
    ticket = Ticket.parse(swarm.peers[0].invite(as_host=True))
    credentials, process = Credentials.redeem(ticket), world.boot(machine)
    async with run_peer(
        process, credentials, ticket.contacts, listen=machine.ip, announce=[name or nat.ip]
    ) as host:
        yield host, machine


@pytest.mark.parametrize("name", [None, "server.example"])
@on_swarm(1)
async def test_a_client_behind_the_same_nat_is_introduced_and_goes_direct(swarm, world, name):
    async with open_forwarded_host(swarm, world, name) as (host, machine):
        async with host.subscribe("t.x") as events:
            client = await swarm.client(nat=machine.nat)
            await send(client, [1])
            await expect(events, [1])
        await trio.sleep(2)
        assert (client.statistics().links_direct, client.statistics().links_forwarded) == (2, 0)


@on_swarm(1)
async def test_a_shortcut_needs_no_other_host_and_is_in_no_ticket(swarm, world):
    async with open_forwarded_host(swarm, world) as (host, machine):
        credentials = Credentials.redeem(Ticket.parse(host.invite(allow=["client"])))
        shortcuts = {host.addresses[0]: f"{machine.ip}:7400"}
        await swarm.leave(swarm.peers[0])
        process = world.boot(machine)
        async with run_peer(process, credentials, host.addresses, shortcuts=shortcuts) as client:
            assert (await client.lookup("k")).owner == host.id
            assert Ticket.parse(client.invite(allow=["sub:a"])).contacts == host.addresses
