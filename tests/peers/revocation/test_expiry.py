import logging

import pytest
import trio

from ringway import BadInput, Denied, Unavailable
from ringway.inspection import Internals
from ringway.testing import open_swarm
from ringway_overlay.access import SKEW_ALLOWANCE
from ringway_overlay.tasks import open_background
from tests.peers.pubsub.scenarios import drain, every_overlay, expect, on_swarm, send


@on_swarm(3, aged=True)
async def test_expiry_ends_a_quiet_subscription_once_the_allowance_is_over(swarm):
    host = swarm.peers[0]
    guest, issued = await swarm.client(host.invite(["sub:t.>"], ttl=30)), trio.current_time()
    async with guest.subscribe("t.>") as events:
        with pytest.raises(Denied, match="expired at"):
            await events.receive()
        assert trio.current_time() - issued == pytest.approx(30 + SKEW_ALLOWANCE, abs=1.5)
    await trio.sleep(120)
    await swarm.leave(guest)


@on_swarm(3, aged=True)
async def test_a_subscriber_whose_clock_is_slow_gets_nothing_after_its_expiry(swarm):
    host = swarm.peers[0]
    publisher, guest = await swarm.client(), await swarm.client(host.invite(["sub:t.>"], ttl=5))
    swarm.site(guest).clock_skew = -3_600
    async with guest.subscribe("t.>") as events:
        await send(publisher, [1])
        await expect(events, [1])
        await trio.sleep(6 + SKEW_ALLOWANCE)
        await send(publisher, [2])
        with pytest.raises(Denied, match="expired"):
            await events.receive()


@on_swarm(3, aged=True)
async def test_a_publisher_whose_clock_is_fast_says_so_and_stops_nobody(swarm):
    host = swarm.peers[0]
    publisher, guest = await swarm.client(), await swarm.client(host.invite(["sub:t.>"], ttl=600))
    swarm.site(publisher).clock_skew = 3_600
    async with guest.subscribe("t.>") as events:
        await send(publisher, [1])
        with pytest.raises(Unavailable, match=r"clocks are \d+ s apart"):
            await publisher.flush()
        await send(host, [2])
        assert await drain(events) == [2]


@on_swarm(1)
async def test_a_client_whose_clock_makes_the_hosts_look_expired_is_told_why(swarm):
    founder = swarm.peers[0]
    await swarm.add(founder.invite(as_host=True, ttl=600))
    ticket = founder.invite(["client"])
    guest = await swarm.client(ticket)
    await swarm.kill(founder, guest)
    swarm.site(guest).clock_skew = 3_600
    with pytest.raises(Unavailable, match=r"clocks are \d+ s apart"):
        await swarm.restart(guest)


@on_swarm(1)
async def test_a_peer_is_warned_as_its_end_comes_near(swarm, caplog):
    caplog.set_level(logging.WARNING, "ringway")
    host = swarm.peers[0]
    await swarm.client(host.invite(["client"], ttl=7 * 86_400 + 1))
    await swarm.client(host.invite(["client"], ttl=100))
    await trio.sleep(25)
    assert not caplog.messages
    await trio.sleep(30)
    assert len(caplog.messages) == 1
    assert "expires at" in caplog.text
    await swarm.add(host.invite(as_host=True, ttl=3 * 86_400))
    await trio.sleep(1)
    assert len(caplog.messages) == 2


@every_overlay
@on_swarm(3, aged=True)
async def test_renewal_disturbs_no_stream_and_fails_no_write(swarm, overlay):
    operator = swarm.peers[0]

    def tickets(**details):
        return [operator.invite(["client"], **details) for _ in range(2)] + [
            operator.invite(as_host=True, **details)
        ]

    first = tickets(ttl=10)
    peers = [await swarm.client(first[0]), await swarm.client(first[1]), await swarm.add(first[2])]
    publisher, subscriber, host = peers

    async def renew_all():
        for peer, ticket in zip(peers, tickets(name="renewed"), strict=True):
            await trio.sleep(1.3)
            peer.renew(ticket)

    async with subscriber.subscribe("t.>") as events, open_background() as nursery:
        nursery.start_soon(renew_all)
        count, until = 0, trio.current_time() + 12
        while trio.current_time() < until:
            await send(publisher, [count])
            await publisher.bucket("b").put(f"{{{count % 4}}}{count}", b"v")
            count += 1
        await trio.sleep(2 * SKEW_ALLOWANCE)
        await send(publisher, [count])
        await expect(events, range(count))
        assert (await events.receive()).sender == "renewed"
        assert await drain(events) == []
    assert len(await host.bucket("b").list()) == count
    assert not swarm.violations()


@every_overlay
@on_swarm(3, aged=True)
async def test_a_host_that_has_expired_comes_back_with_its_data_when_renewed(swarm, overlay):
    operator = swarm.peers[0]
    hired = await swarm.add(operator.invite(as_host=True, ttl=5))
    for n in range(8):
        await hired.bucket("b").put(f"k{n}", b"v")
    await hired.bucket("e", everywhere=True).put("k", b"v")
    await trio.sleep(SKEW_ALLOWANCE + 40)
    with pytest.raises(Denied, match="expired"):
        await hired.bucket("b").get("k0")
    assert len(await operator.members()) == 3

    hired.renew(operator.invite(as_host=True))
    await swarm.settle()
    assert len(await hired.bucket("b").list()) == 8


@on_swarm(2, aged=True)
async def test_a_narrower_renewal_takes_effect(swarm):
    operator = swarm.peers[0]
    guest = await swarm.client(operator.invite(["pub:t.>", "sub:t.>"]))
    async with guest.subscribe("t.>") as wide, operator.subscribe("t.>") as events:
        await guest.publish("t.y", {"n": 1})
        await guest.flush()
        await expect(wide, [1])
        guest.renew(operator.invite(["pub:t.x", "sub:t.x"]))
        with pytest.raises(Denied, match=r"sub:t\.>"):
            await wide.receive()
        with pytest.raises(Denied, match=r"pub:t\.y"):
            await guest.publish("t.y")
        await send(guest, [2])
        await guest.flush()
        await expect(events, [1, 2])


@on_swarm(1)
async def test_a_ticket_that_will_not_do_leaves_the_capability_as_it_is(swarm, world):
    host = swarm.peers[0]
    before, revoked = Internals(host).trust.chain, host.invite(as_host=True)
    await host.revoke(revoked)
    async with open_swarm(1, world=world) as elsewhere:
        foreign = elsewhere.peers[0].invite(as_host=True)
    for ticket, error, reason in [
        (foreign, BadInput, "another network"),
        (host.invite(["client"]), Denied, "'host' is missing"),
        (host.invite(as_host=True, to="ab" * 32), Denied, "another machine's key"),
        (revoked, Denied, "revoked"),
    ]:
        with pytest.raises(error, match=reason):
            host.renew(ticket)
    assert Internals(host).trust.chain is before
