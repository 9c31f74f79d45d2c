import pytest
import trio

from ringway import Denied
from ringway.directory import server
from ringway.inspection import Internals
from ringway.permissions import Permission
from ringway.pubsub import PUB
from ringway_overlay.access.chain import SKEW_ALLOWANCE

from .scenarios import drain, expect, on_swarm, send, unlimited

EVERYTHING = Permission(PUB, [])


async def guest(swarm, *rights, issuer=None, **options):
    return await swarm.client((issuer or swarm.peers[0]).invite(allow=rights, **options))


def skip_own_checks(client):
    Internals(client).pubsub.publisher.permission = EVERYTHING
    Internals(client).pubsub.subscriber.trust = unlimited(client)


@pytest.fixture
def careless_directory(monkeypatch):
    """Holders that list any lease, so that the other side's own checks are reached."""
    register = server.DirectoryServer._register

    def admit_anything(self, side, other, owner, request):
        with monkeypatch.context() as patch:
            patch.setattr(Permission, "require_pattern", lambda *_: None)
            return register(self, side, other, owner, request)

    monkeypatch.setattr(server.DirectoryServer, "_register", admit_anything)


@on_swarm(2)
async def test_what_a_ticket_does_not_allow_is_denied_without_asking_anyone(swarm):
    client = await guest(swarm, "pub:t.x", "sub:t.*")
    swarm.partition([client])
    for call, missing in [
        (lambda: client.publish("t.y"), "pub:t.y"),
        (client.advertise("t.*").__aenter__, r"pub:t\.\*"),
        (client.subscribe("t.>").__aenter__, "sub:t.>"),
    ]:
        with trio.fail_after(0.1), pytest.raises(Denied, match=missing):
            await call()


@on_swarm(2)
async def test_one_right_does_not_bring_the_other(swarm):
    reader, publisher = await guest(swarm, "sub:t.>"), await guest(swarm, "pub:t.>")
    with pytest.raises(Denied, match="no pub: right"):
        await send(reader, [0])
    with pytest.raises(Denied, match="no sub: right"):
        await publisher.subscribe("t.x").__aenter__()
    async with reader.subscribe("t.x") as events:
        await send(publisher, [1])
        await expect(events, [1])


@on_swarm(2)
async def test_publish_advertises_within_narrow_rights(swarm):
    publisher = await guest(swarm, "pub:t.x", "pub:*.y", "pub:u")
    async with swarm.peers[0].subscribe(">") as events:
        for n, subject in enumerate(["t.x", "t.y", "u.y", "u", "t.x"]):
            await send(publisher, [n], subject)
        await expect(events, range(5))


@on_swarm(2)
async def test_a_filter_on_a_pub_right_limits_what_is_published(swarm):
    publisher = await guest(swarm, "pub:t.> where n < 2")
    async with swarm.peers[0].subscribe("t.x") as events:
        with pytest.raises(Denied, match="where n < 2"):
            await send(publisher, range(5))
        assert await drain(events) == [0, 1]


@pytest.mark.parametrize("running", [False, True])
@on_swarm(2)
async def test_a_filter_on_a_sub_right_limits_what_is_sent(swarm, running):
    reader, publisher = await guest(swarm, "sub:t.> where n >= 3"), swarm.peers[0]
    await send(publisher, [9] * running)
    async with reader.subscribe("t.x", where="n < 5") as events:
        await send(publisher, range(10))
        await publisher.flush()
        assert await drain(events) == [3, 4]


@on_swarm(2)
async def test_delegation_only_narrows(swarm):
    alice = await guest(swarm, "sub:t.> where n >= 3")
    with pytest.raises(Denied):
        alice.invite(allow=["sub:>"])
    delegate = await guest(swarm, "sub:t.x where n < 5", issuer=alice)
    with pytest.raises(Denied):
        await delegate.subscribe("t.y").__aenter__()
    async with delegate.subscribe("t.x") as events:
        await send(swarm.peers[0], range(10))
        assert await drain(events) == [3, 4]


@on_swarm(2)
async def test_a_sender_is_named_by_its_invitations(swarm):
    alice = await guest(swarm, "pub:t.>", name="alice")
    delegate = await guest(swarm, "pub:t.x", issuer=alice, name="bob")
    async with swarm.peers[0].subscribe("t.x") as events:
        for publisher, name in (alice, "alice"), (delegate, "alice/bob"):
            await publisher.publish("t.x")
            assert (await events.receive()).sender == name


@on_swarm(3)
async def test_a_subscription_ends_when_its_ticket_expires_and_fails_no_flush(swarm):
    reader, publisher = await guest(swarm, "sub:t.>", ttl=10), swarm.peers[0]
    async with reader.subscribe("t.x") as events:
        await send(publisher, [0])
        await expect(events, [0])
        await trio.sleep(15 + SKEW_ALLOWANCE)
        await send(publisher, [1])
        await publisher.flush()
        with pytest.raises(Denied, match="expired"):
            await events.receive()


@pytest.mark.parametrize("late", [0.1, 10])
@on_swarm(3)
async def test_a_publisher_whose_ticket_has_expired_is_denied(swarm, late):
    publisher = await guest(swarm, "pub:t.>", ttl=100)
    async with swarm.peers[0].subscribe("t.x") as events:
        await send(publisher, [0])
        await publisher.flush()
        for peer in [*swarm.peers, publisher]:
            swarm.site(peer).clock_skew = 101 + SKEW_ALLOWANCE
        await trio.sleep(late)
        with pytest.raises(Denied, match="expired"):  # noqa: PT012 - either may be the one
            await send(publisher, [1])
            await publisher.flush()
        assert await drain(events) == [0]


@on_swarm(3)
async def test_the_directory_refuses_a_client_that_skips_its_own_checks(swarm):
    client = await guest(swarm, "pub:u.x", "sub:u.x")
    skip_own_checks(client)
    with pytest.raises(Denied, match=r"sub:t\.x"):
        await client.subscribe("t.x").__aenter__()
    with pytest.raises(Denied, match=r"pub:t\.>"):
        await send(client, [0])


@on_swarm(3)
async def test_a_subscriber_refuses_events_outside_the_publishers_rights(swarm):
    client = await guest(swarm, "pub:t.> where n < 1")
    skip_own_checks(client)
    async with swarm.peers[0].subscribe("t.x") as events:
        await send(client, [0])
        await client.flush()
        await send(client, [1])
        with pytest.raises(Denied):
            await client.flush()
        assert await drain(events, quiet=10) == [0]


@pytest.mark.parametrize("running", [False, True])
@on_swarm(3)
async def test_a_publisher_serves_no_subscription_outside_its_owners_rights(
    swarm, careless_directory, running
):
    client, publisher = await guest(swarm, "sub:u.x"), swarm.peers[0]
    skip_own_checks(client)
    await send(publisher, [0] * running)
    async with client.subscribe("t.x") as events:
        await send(publisher, [1])
        await publisher.flush()
        assert await drain(events, quiet=10) == []
