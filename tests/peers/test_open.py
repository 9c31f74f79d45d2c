"""`open_peer`, on real loopback UDP."""

import shutil
import stat
from pathlib import Path

import pytest
import trio

import ringway
from ringway.network.home import Home
from ringway.network.state_folder import SavedSettings
from ringway.open import choose_addresses
from ringway.testing import open_swarm


@pytest.fixture
def home():
    home = Home()
    home.use(home.create("ours", "chord", {}))
    return home


def open_host(ticket=None, listen="127.0.0.1:0", **options):
    return ringway.open_peer(ticket, host=True, listen=listen, **options)


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "[::1]:0", "localhost:0"])
async def test_a_founder_invites_a_host_and_a_client(home, listen):
    async with (
        open_host(listen=listen) as first,
        open_host(first.invite(as_host=True), listen) as second,
        ringway.open_peer(second.invite(allow=["pub:a.*"], name="alice")) as alice,
        first.subscribe("a.*") as events,
    ):
        await alice.publish("a.b", {"n": 1}, b"payload")
        event = await events.receive()
    assert event == ringway.Event("a.b", {"n": 1}, b"payload", alice.id, "alice", 1)


async def test_a_state_folder_keeps_identity_and_address_and_has_one_user(home, tmp_path):
    state = tmp_path / "state"
    async with open_host(state=state) as before:
        with pytest.raises(ringway.BadInput, match="in use"):
            async with open_host(state=state):
                pass
    async with ringway.open_peer(host=True, state=state) as after:
        assert (after.id, after.addresses) == (before.id, before.addresses)
    assert stat.S_IMODE((state / "identity.key").stat().st_mode) == 0o600

    home.create("theirs", "chord", {})
    with pytest.raises(ringway.BadInput, match="belongs to another network"):
        async with open_host(network="theirs", state=state):
            pass


async def test_a_client_outlives_its_tickets_contacts(tmp_path):
    async with open_swarm(1) as swarm:
        (first,) = swarm.peers
        ticket = first.invite(allow=["inspect"])
        second = await swarm.add()
        async with ringway.open_peer(ticket, state=tmp_path):
            pass
        await swarm.leave(first)
        async with ringway.open_peer(ticket, state=tmp_path) as client:
            assert [each.host.id for each in await client.members()] == [second.id]


async def test_a_ticket_in_the_environment_needs_no_state(monkeypatch):
    async with open_swarm(1) as swarm:
        monkeypatch.setenv("RINGWAY_TICKET", swarm.peers[0].invite(allow=["inspect"]))
        async with ringway.open_peer() as client:
            assert (await client.lookup("a key")).owner == swarm.peers[0].id
    assert not Home().folder.exists()


async def test_a_client_ticket_makes_no_host_and_passes_on_no_more_than_it_has():
    async with open_swarm(1) as swarm:
        ticket = swarm.peers[0].invite(allow=["sub:a.>"], ttl=60)
        with pytest.raises(ringway.Denied, match="'host' is missing"):
            async with open_host(ticket):
                pass
        async with ringway.open_peer(ticket) as client:
            for wider in ({"as_host": True}, {"allow": ["sub:>"]}, {"allow": ["inspect"]}):
                with pytest.raises(ringway.Denied):
                    client.invite(**wider)
            with pytest.raises(ringway.BadInput, match="outlasts"):
                client.invite(allow=["sub:a.b"], ttl=3600)


async def test_a_ticket_for_a_named_key_is_useless_to_others():
    async with open_swarm(1) as swarm:
        host = swarm.peers[0]
        async with ringway.open_peer(host.invite(["inspect"], to=Home().identity().key.hex())):
            pass
        with pytest.raises(ringway.Denied, match="another machine's key"):
            async with ringway.open_peer(host.invite(["inspect"], to="ab" * 32)):
                pass


async def test_a_bodys_own_exception_leaves_as_itself(home):
    with pytest.raises(KeyError):
        async with open_host() as host, host.subscribe(">"):
            raise KeyError


async def test_a_partition_on_loopback_cuts_peers_off():
    async with open_swarm(2, "chord") as swarm:
        a, b = swarm.peers
        swarm.partition([a])
        assert (await a.lookup(b.id)).owner == a.id


async def test_a_home_and_a_state_folder_of_format_1_still_open(tmp_path):
    shutil.copytree(Path(__file__).parent / "format-1", Home().folder)
    state = Home().folder / "networks" / "kept" / "host"
    with trio.fail_after(30):
        async with open_host(state=state) as host:
            assert host.id.short == (Home().folder / "host-id.txt").read_text().strip()


@pytest.mark.parametrize(
    ("before", "now"),
    [("[::]:7500", "[::]:7500"), ("0.0.0.0:7500", "0.0.0.0:7500"), ("[::1]:7500", "0.0.0.0:7400")],
)
def test_a_new_announcement_moves_only_a_host_that_listened_on_loopback(before, now):
    saved, announce = SavedSettings(network="", listen=before), ("fleet.example",)
    assert choose_addresses(None, announce, saved, "0.0.0.0:7400") == (now, announce)
