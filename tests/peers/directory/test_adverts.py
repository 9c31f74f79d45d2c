"""The list of who offers and who wants what is whole, or else it is refused."""

import pytest
import trio

from ringway import Advert, Denied, Unavailable
from ringway.directory import client, slots_for
from tests.peers.pubsub.scenarios import by_rank, on_swarm, stop_forwarding


@pytest.fixture
def token(monkeypatch):
    """A first token whose slot is the only one that is read, which saves time."""
    monkeypatch.setattr(client, "SLOTS", 1)
    return next(name for name in map(str, range(1000)) if slots_for(name) == [0])


@on_swarm(3)
async def test_each_advert_is_listed_once_and_in_order(swarm):
    host = swarm.peers[0]
    alarm = await swarm.client(host.invite(allow=["sub:>"], name="alarm"))
    inspector = await swarm.client(host.invite(allow=["inspect"]))
    async with alarm.subscribe("t.x", "n > 1"), alarm.subscribe(">"), host.advertise("u.*"):
        assert await inspector.adverts() == [
            Advert("advertisement", "u.*", None, host.id, "host", is_host=True),
            Advert("subscription", ">", None, alarm.id, "alarm", is_host=False),
            Advert("subscription", "t.x", "n > 1", alarm.id, "alarm", is_host=False),
        ]
    await trio.sleep(1)
    assert await inspector.adverts() == []


@on_swarm(3)
async def test_listing_needs_the_right_to_inspect(swarm):
    guest = await swarm.client(swarm.peers[0].invite(allow=["pub:>", "sub:>"]))
    with pytest.raises(Denied, match="inspect"):
        await guest.adverts()


@pytest.mark.parametrize(("overlay", "dead"), [("chord", 1), ("kademlia", 3)])
@on_swarm(6, aged=True)
async def test_the_list_is_whole_just_after_holders_died(swarm, overlay, dead, token):
    hosts = by_rank(swarm, token)
    async with hosts[-1].subscribe(token):
        await swarm.kill(*hosts[:dead])
        assert [each.pattern for each in await hosts[-2].adverts()] == [token]


@on_swarm(5, aged=True)
async def test_a_slot_out_of_reach_is_an_error_and_not_a_shorter_list(swarm, world, token):
    inspector = await swarm.client()
    holders = by_rank(swarm, token)[:2]
    hidden = [{swarm.site(inspector).ip, swarm.site(host).ip} for host in holders]
    world.taps.append(lambda _, source, to: {source[0], to[0]} in hidden)
    stop_forwarding(world)
    with pytest.raises(Unavailable, match="in full"):
        await inspector.adverts()


@on_swarm(3)
async def test_listing_ends_when_its_peer_closes(swarm):
    inspector = await swarm.client()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(swarm.leave, inspector)
        with trio.fail_after(1), pytest.raises(Unavailable):
            await inspector.adverts()
