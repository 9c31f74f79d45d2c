"""Which locks a ticket may take, and how many."""

import trio

from ringway import BadInput, Denied, TooLarge
from ringway.inspection import Internals
from ringway.locks import LOCK, LOCKS_SERVICE, ClaimMode, machine
from ringway.locks import client as lock_client
from ringway.locks.protocol import (
    Acquire,
    ClaimState,
    ClaimTerms,
    FindHolder,
    ListClaims,
    Relinquish,
    Renew,
)
from tests.peers.consistent.scenarios import client_with, group_names, unchecked
from tests.peers.locks.scenarios import LOCKS, enter, found_group, holding, open_holders, refusal
from tests.peers.pubsub.scenarios import on_swarm

SESSION = bytes(8)


def acquire(name, value=b""):
    return Acquire(SESSION, 0, ClaimTerms(name, ClaimMode.EXCLUSIVE, 1, 60_000, value), wait=True)


@on_swarm(1)
async def test_a_ticket_uses_only_the_names_of_its_patterns(swarm):
    client = await client_with(swarm, "lock:jobs.*")
    for operation in (
        enter(client.lock("other")),
        enter(client.semaphore("jobs.a.b", 2)),
        client.barrier("jobs", 1).wait(),
        client.leader("other"),
        client.watch_leader("other").__aenter__(),
    ):
        await refusal(Denied, "the right lock:", operation)
    await refusal(Denied, "'inspect'", client.locks())
    assert await group_names(swarm) == ["root"]
    assert await enter(client.lead("jobs.a"))


@on_swarm(1)
async def test_the_host_checks_rights_and_names_too(swarm):
    await found_group(swarm)
    narrow, inspector, stranger = [
        unchecked(await client_with(swarm, right), LOCKS)
        for right in ("lock:a", "inspect", "read:b/")
    ]
    for group in narrow, inspector, stranger:
        await refusal(Denied, "is missing", group.command(acquire("b"), object))
        await refusal(Denied, "is missing", group.ask(FindHolder("b"), object))
    await refusal(Denied, "'inspect'", narrow.ask(ListClaims(), object))
    await refusal(BadInput, "the name", narrow.command(acquire("a\0h"), object))
    assert await swarm.peers[0].locks() == []


@on_swarm(1)
async def test_an_inspector_lists_claims_and_a_bad_value_hides_none(swarm):
    await found_group(swarm)
    client, inspector = await client_with(swarm, "lock:x"), await client_with(swarm, "inspect")
    await unchecked(client, LOCKS).command(acquire("x", b"\xff\xff"), ClaimState)
    assert [(claim.id, claim.value) for claim in await inspector.locks()] == [(client.id, None)]


@on_swarm(1)
async def test_no_peer_can_release_anothers_lock(swarm):
    (host,), group = swarm.peers, unchecked(await swarm.client(), LOCKS)
    async with host.lock("x") as lock:
        session = Internals(host).service(LOCKS_SERVICE)._id
        await group.command(Relinquish(session, 0), type(None))
        await group.command(Renew(session, [], 10, ()), list[int])
        assert (await host.leader("x")).fence == lock.fence


@on_swarm(3)
async def test_a_revoked_holder_gives_up_before_the_next_begins(swarm):
    host = swarm.peers[0]
    client = await swarm.client(ticket := host.invite(allow=["lock:x"]))
    async with open_holders(swarm) as start:
        old, new = [await start(peer, peer.lock("x", ttl=5)) for peer in (client, host)]
        await host.revoke(ticket)
        revoked_at = trio.current_time()
        await new.granted.wait()
    assert old.lost_at < new.granted_at < revoked_at + 6
    assert "revoked" in str(old.error)


@on_swarm(1)
async def test_under_a_new_ticket_a_peer_keeps_the_locks_that_it_still_has_a_right_to(swarm):
    (host,), client = swarm.peers, await client_with(swarm, "lock:a", "lock:b")
    async with open_holders(swarm) as start:
        holders = [await start(client, client.lock(name, ttl=2)) for name in "ab"]
        client.renew(host.invite(allow=["lock:b", "lock:c"]))
        assert await enter(client.lock("c"))
        await trio.sleep(10)
        assert holding(*holders) == [False, True]
        assert "has no right to it" in str(holders[0].error)
        assert [claim.lock for claim in await host.locks()] == ["b"]


@on_swarm(1)
async def test_the_group_renews_no_claim_whose_right_has_gone(swarm):
    await found_group(swarm)
    (host,), client = swarm.peers, await client_with(swarm, "lock:a")
    group, trust = unchecked(client, LOCKS), Internals(client).trust

    def heartbeat():
        return Renew(SESSION, [0], 1, tuple(trust.chain.restrictions(LOCK)))

    await group.command(acquire("a"), ClaimState)
    earlier = heartbeat()
    assert await group.command(earlier, list[int]) == []
    client.renew(host.invite(allow=["lock:b"]))
    await trio.sleep(1)
    await refusal(Denied, "other rights", group.command(earlier, list[int]))
    assert await group.command(heartbeat(), list[int]) == [0]
    assert await host.locks() == []


@on_swarm(1)
async def test_claims_are_limited_for_each_peer_and_for_all_clients_of_a_ticket(swarm, monkeypatch):
    for module in machine, lock_client:
        monkeypatch.setattr(module, "MAX_CLAIMS", 2)
    (host,) = swarm.peers
    ticket = host.invite(allow=["lock:>"])
    first, second = await swarm.client(ticket), await swarm.client(ticket)
    async with first.lock("a"), second.lock("b"), host.lock("c"), host.lock("d"):
        await refusal(
            TooLarge, "a ticket's clients hold or wait for at most 2", enter(first.lock("b"))
        )
        await refusal(TooLarge, "a peer holds or waits for at most 2", enter(host.lock("e")))
        assert await enter((await client_with(swarm, "lock:>")).lock("e"))
    assert await enter(first.lock("b"))
