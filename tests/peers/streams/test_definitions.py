import pytest
import trio

from ringway import BadInput, Denied, NoSuchMailbox, TooLarge, Unavailable
from ringway.streams.hosting import server
from ringway_overlay.tasks import open_nursery
from tests.peers.pubsub.scenarios import expect, on_swarm, send
from tests.peers.streams.scenarios import filled, holders, maybe, read_all, replica_of, rows_on


async def guest(swarm, *rights, **options):
    return await swarm.client(swarm.peers[0].invite(allow=rights, **options))


@on_swarm(3)
async def test_creating_a_mailbox_again_keeps_its_events_and_changes_only_given_limits(swarm):
    peer = await filled(swarm, 3, max_events=10, ack_timeout=7)
    await swarm.peers[0].create_mailbox("m", "t.>", max_events=20)
    status = await peer.mailbox("m").status()
    assert (status.backlog, status.max_events, status.ack_timeout) == (3, 20, 7)
    await peer.create_mailbox("spelt", "t.>", where="n>=2")
    await peer.create_mailbox("spelt", "t.>", where="n >= 2")
    with pytest.raises(BadInput, match=r"takes t\.>: remove it first"):
        await peer.create_mailbox("m", "t.>", where="n > 1")


@on_swarm(6)
async def test_workers_that_create_one_mailbox_at_once_share_it(swarm):
    async def start(worker, n):
        await worker.create_mailbox("m", "t.x")
        await send(worker, [n])
        await worker.flush()

    async with open_nursery() as nursery:
        for n, host in enumerate(swarm.peers):
            nursery.start_soon(start, host, n)
    assert sorted(await read_all(swarm.peers[0])) == list(range(6))


@on_swarm(3)
async def test_of_two_different_mailboxes_created_at_once_under_one_name_one_is_refused(swarm):
    outcomes = {}

    async def create(host, pattern):
        try:
            outcomes[await host.create_mailbox("m", pattern)] = pattern
        except BadInput:
            outcomes["refused"] = pattern

    async with open_nursery() as nursery:
        nursery.start_soon(create, swarm.peers[0], "a")
        nursery.start_soon(create, swarm.peers[1], "b")
    assert outcomes.keys() == {None, "refused"}
    assert (await swarm.peers[2].mailbox("m").status()).pattern == outcomes[None]


@on_swarm(3)
async def test_removing_a_mailbox_ends_its_readers_and_deletes_its_events(swarm):
    peer = await filled(swarm, 2000)
    async with peer.mailbox("m", dead=True) as box:
        await swarm.peers[0].remove_mailbox("m")
        with pytest.raises(NoSuchMailbox, match="has been removed"):
            await box.receive()
    await send(peer, [1])
    await peer.flush()
    await trio.sleep(10)
    assert not any(map(replica_of, swarm.peers))
    assert [group.name for group in await peer.raft_status()] == ["root"]
    assert await peer.mailboxes() == []
    with pytest.raises(NoSuchMailbox):
        await peer.remove_mailbox("m")


@on_swarm(3)
async def test_a_mailbox_that_is_made_anew_starts_empty(swarm):
    peer = await filled(swarm, 5)
    await peer.remove_mailbox("m")
    await peer.create_mailbox("m", "t.>")
    await send(peer, [9])
    await peer.flush()
    await trio.sleep(10)
    assert await read_all(peer) == [9]


@pytest.mark.parametrize(
    "limit",
    [
        {"max_events": 0},
        {"max_bytes": 1.5},
        {"max_age": float("nan")},
        {"ack_timeout": "30s"},
        {"max_deliveries": 251},
        {"max_deliveries": True},
    ],
)
@on_swarm(1)
async def test_a_bad_limit_is_refused_by_name(swarm, limit):
    with pytest.raises(BadInput, match=f"{next(iter(limit))} is a number"):
        await swarm.peers[0].create_mailbox("m", "t.x", **limit)


@pytest.mark.parametrize("limit", [{"max_events": 5}, {"max_bytes": 5000}])
@on_swarm(3)
async def test_a_full_mailbox_makes_flush_wait_and_then_raise_and_loses_nothing(swarm, limit):
    peer = await filled(swarm, 0, **limit)
    async with swarm.peers[0].subscribe("t.x") as live:
        await send(peer, range(12), size=1000)
        began = trio.current_time()
        with pytest.raises(Unavailable, match="the mailbox m is full"):
            await peer.flush()
        assert 20 <= trio.current_time() - began < 25
        await expect(live, range(12))
    await peer.publish("elsewhere", wait="received")
    assert (await peer.mailbox("m").status()).backlog == 5
    assert await read_all(peer) == list(range(12))
    await peer.flush()


@on_swarm(1)
async def test_publish_itself_waits_and_raises_once_its_outbox_is_full_too(swarm):
    peer = await filled(swarm, 1, max_events=1)
    with pytest.raises(Unavailable, match="not published: the mailbox m is full"):
        await send(peer, range(1, 100), size=2 << 20)
    assert peer.statistics().events_published < 20
    await peer.publish("elsewhere", wait="received")
    await peer.remove_mailbox("m")
    await peer.flush()


@on_swarm(3)
async def test_events_past_their_age_are_dropped_and_counted(swarm):
    peer = await filled(swarm, 3, max_age=60)
    await trio.sleep(40)
    await send(peer, [3])
    await trio.sleep(30)
    assert len([key for key in await rows_on(holders(swarm)[0]) if key[9:10] == b"e"]) == 1
    status = await peer.mailbox("m").status()
    assert (status.backlog, status.expired) == (1, 3)
    assert await read_all(peer) == [3]


@on_swarm(3)
async def test_a_mailbox_takes_only_what_its_creator_may_subscribe_to(swarm):
    creator = await guest(swarm, "mailbox:mine.*", "sub:t.* where n >= 5")
    with pytest.raises(Denied, match="sub:t.>"):  # noqa: RUF043
        await creator.create_mailbox("mine.a", "t.>")
    with pytest.raises(Denied, match="mailbox:other"):
        await creator.create_mailbox("other", "t.*")
    await creator.create_mailbox("mine.a", "t.*")
    with pytest.raises(BadInput, match="other `sub:` rights"):
        await swarm.peers[0].create_mailbox("mine.a", "t.*")
    await swarm.peers[0].create_mailbox("theirs", "t.*")
    await send(swarm.peers[1], range(8))
    await swarm.peers[1].flush()
    assert await creator.mailboxes() == ["mine.a"]
    assert await read_all(await guest(swarm, "mailbox:>"), "mine.a") == [5, 6, 7]


@pytest.mark.parametrize("ending", ["revoked", "expired"])
@on_swarm(3)
async def test_a_mailbox_is_withheld_from_when_its_creator_ends_until_another_takes_it(
    swarm, ending
):
    host, reader = swarm.peers[0], await guest(swarm, "mailbox:m", "sub:t.x where n > 5")
    ticket = host.invite(allow=["client"], ttl=10)
    await (creator := await swarm.client(ticket)).create_mailbox("m", "t.x")
    await swarm.leave(creator)
    async with reader.mailbox("m") as box:
        if ending == "revoked":
            await host.revoke(ticket)
        await trio.sleep(75 * (ending == "expired"))
        await host.publish("t.x", {"n": 0}, wait="received")
        with pytest.raises(Denied, match=f"is suspended.*{ending}"):
            await box.receive()
        assert ending in (await box.status()).suspended
        assert await read_all(host) == [0]  # as it could subscribe itself
        await host.publish("t.x", {"n": 1}, wait="received")
        await host.create_mailbox("m", "t.x")
        assert (await box.receive()).attributes == {"n": 1}


@on_swarm(3)
async def test_a_revoked_creators_full_mailbox_turns_events_away_and_flush_says_so(swarm):
    host = swarm.peers[0]
    ticket = host.invite(allow=["client"])
    await (await swarm.client(ticket)).create_mailbox("m", "t.x", max_events=2)
    await send(host, range(5))
    await host.revoke(ticket)
    for _ in range(2):  # asking again changes nothing
        with trio.fail_after(6), pytest.raises(Unavailable, match="is suspended, and has reached"):
            await host.flush()
    await host.publish("u.x")
    await host.flush()
    with pytest.raises(Unavailable, match="not every event was stored"):
        await host.publish("t.x", wait="stored")
    with pytest.raises(Unavailable, match="not every event was stored"):
        await host.flush()
    assert await read_all(host) == [0, 1]


@pytest.mark.parametrize("wait", ["received", "stored"])
@on_swarm(3)
async def test_leaving_raises_for_a_lost_event_only_if_no_flush_has(swarm, wait):
    ticket = swarm.peers[0].invite(allow=["client"])
    await (await swarm.client(ticket)).create_mailbox("m", "t.x", max_events=1)
    await swarm.peers[0].revoke(ticket)
    publisher = await swarm.client()
    with pytest.raises(Unavailable, match="is suspended"):
        async with publisher.advertise("t.x"):
            await send(publisher, range(3))
    async with publisher.advertise("t.x"):
        await send(publisher, range(3))
        with pytest.raises(Unavailable, match="is suspended"):
            await publisher.flush(wait=wait)
    await swarm.leave(publisher)


@on_swarm(3)
async def test_revoking_a_reader_ends_its_wait(swarm):
    await filled(swarm, 0)
    ticket = swarm.peers[0].invite(allow=["mailbox:m"])
    async with (await swarm.client(ticket)).mailbox("m") as box:
        assert not await maybe(box, 1)
        await swarm.peers[0].revoke(ticket)
        with pytest.raises(Denied, match="revoked"), trio.fail_after(5):
            await box.receive()


@on_swarm(1)
async def test_a_ticket_can_create_only_its_share_of_mailboxes(swarm):
    peer, where = await swarm.client(), f"text = '{'x' * 1000}'"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(server, "SHARE", 5000)
        for name in "ab":
            await peer.create_mailbox(name, "t.x", where)
        with pytest.raises(TooLarge, match="as many streams and mailboxes as it may"):
            await peer.create_mailbox("c", "t.x", where)
        await swarm.peers[0].create_mailbox("c", "t.x", where)
