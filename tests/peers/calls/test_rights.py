import pytest
import trio

from ringway import BadInput, Denied, NoServer, Unavailable
from ringway.calls import CALLS_SERVICE
from ringway.inspection import Internals
from ringway.permissions import Permission
from ringway_overlay.tasks import open_nursery
from tests.peers.pubsub.scenarios import on_swarm, unlimited
from tests.peers.pubsub.test_rights import guest

from .support import Sleeper, echo, until


@on_swarm(1)
async def test_a_missing_right_is_named_without_asking_anyone(swarm):
    client = await guest(swarm, "serve:a.*", "call:b.>", "mailbox:c")
    swarm.partition([client])
    with pytest.raises(Denied, match=r"serve:b.x is missing; the capability has serve:a.\*"):
        await client.serve("b.x", echo).__aenter__()
    with pytest.raises(Denied, match=r"call:a\.x is missing"):
        await client.call("a.x")
    for kind in ("serve", "call", "mailbox"):
        with pytest.raises(Denied, match=f"{kind}:> is missing"):
            client.invite([f"{kind}:>"])
        with pytest.raises(BadInput, match="no filter"):
            swarm.peers[0].invite([f"{kind}:a where n > 1"])


@on_swarm(1)
async def test_the_directory_refuses_a_server_and_a_caller_that_skip_their_own_checks(swarm):
    client = await guest(swarm, "serve:a", "call:a")
    Internals(client).service(CALLS_SERVICE).server._context.trust = unlimited(client)
    with pytest.raises(Denied, match="serve:b is missing"):
        await client.serve("b", echo).__aenter__()
    async with swarm.peers[0].serve("b", echo):
        with pytest.raises(Denied, match="call:b is missing"):
            await client.call("b")


@on_swarm(1)
async def test_no_request_goes_to_a_listed_server_that_lacks_the_right(swarm, monkeypatch):
    server, requests = await guest(swarm, "serve:a"), []
    with monkeypatch.context() as careless:
        careless.setattr(Permission, "require_name", lambda *_: None)
        await server.serve("b", requests.append).__aenter__()
    with pytest.raises(Unavailable, match="no server of b answers: the right serve:b is missing"):
        await swarm.peers[0].call("b", "secret")
    assert not requests


@pytest.mark.parametrize("ending", ["revoked", "expired"])
@on_swarm(1)
async def test_a_server_and_a_caller_whose_ticket_ends_are_denied(swarm, ending):
    (host,), theirs, ours = swarm.peers, Sleeper(), Sleeper()
    ticket = host.invite(["serve:theirs", "call:ours"], ttl=10 if ending == "expired" else None)
    client = await swarm.client(ticket)

    async def expect(error, action, *arguments):
        with pytest.raises(error, match=ending if error is Denied else None):
            await action(*arguments)

    async with client.serve("theirs", theirs) as service, host.serve("ours", ours):
        async with open_nursery() as nursery:
            nursery.start_soon(expect, Denied, service.serve_forever)
            nursery.start_soon(expect, Denied, client.call, "ours", 500)
            nursery.start_soon(expect, Unavailable, host.call, "theirs", 500)
            await until(lambda: theirs.running and ours.running)
            if ending == "revoked":
                await host.revoke(ticket)
        await expect(NoServer, host.call, "theirs", 0)
        assert (theirs.cancelled, ours.cancelled) == (1, 1)


@on_swarm(1)
async def test_a_renewal_keeps_the_services_that_it_allows_and_ends_the_others(swarm, caplog):
    (host,), client, sleeper = swarm.peers, await guest(swarm, "serve:*"), Sleeper()
    async with client.serve("a", sleeper), client.serve("b", echo) as lost:
        async with open_nursery() as nursery:
            nursery.start_soon(host.call, "a", 3)
            await until(lambda: sleeper.running)
            client.renew(host.invite(["serve:a"]))
        assert "b is no longer served" in caplog.text
        with pytest.raises(Denied, match="serve:b is missing"):
            await lost.serve_forever()
        await trio.sleep(15)
        await host.call("a", 0)
        with pytest.raises(NoServer):
            await host.call("b")


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("renewing", ["server", "caller"])
@on_swarm(1, loss=0.1)
async def test_a_long_call_outlasts_renewals_and_runs_once(swarm, renewing, seed):
    (host,), sleeper = swarm.peers, Sleeper("done")
    peers = {"server": await swarm.client(), "caller": await swarm.client()}

    async def call():
        assert await peers["caller"].call("nap", 40) == "done"

    async with open_nursery() as nursery, peers["server"].serve("nap", sleeper):
        nursery.start_soon(call)
        await until(lambda: sleeper.running)
        for _ in range(2):
            peers[renewing].renew(host.invite(["serve:nap", "call:nap"]))
            await trio.sleep(12)
    assert (sleeper.started, sleeper.cancelled) == (1, 0)


@on_swarm(1)
async def test_a_long_call_ends_when_its_caller_is_renewed_without_the_right(swarm):
    (host,), caller, sleeper = swarm.peers, await swarm.client(), Sleeper()

    async def narrow():
        await until(lambda: sleeper.running)
        caller.renew(host.invite(["call:other"]))

    async with host.serve("nap", sleeper), open_nursery() as nursery:
        nursery.start_soon(narrow)
        with pytest.raises(Denied, match="call:nap is missing"):
            await caller.call("nap", 100)
    assert sleeper.cancelled == 1
