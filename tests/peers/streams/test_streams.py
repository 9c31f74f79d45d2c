from datetime import UTC, datetime, timedelta

import pytest
import trio

from ringway import BadInput, Denied, Missed, NoSuchMailbox, NoSuchStream, Unavailable
from tests.peers.pubsub.scenarios import on_swarm, send
from tests.peers.streams.scenarios import (
    holders,
    maybe,
    read_all,
    regain_voters,
    replica_of,
    rows_on,
)


async def stocked(swarm, count, size=0, **limits):
    """The stream `s`, with so many events on `t.x`. Return the client that published them."""
    publisher = await swarm.client()
    await publisher.create_stream("s", "t.>", **limits)
    await send(publisher, range(count), size=size)
    await publisher.flush()
    return publisher


async def replay(peer, **options):
    async with peer.stream("s", follow=False, **options) as events:
        return [event async for event in events]


async def numbers(peer, **options):
    return [event.attributes["n"] for event in await replay(peer, **options)]


@on_swarm(3)
async def test_a_stream_replays_from_any_point_with_a_filter(swarm):
    peer = await stocked(swarm, 0)
    for n in range(10):
        await peer.publish(f"t.{n % 2}", {"n": n}, wait="stored")
        await trio.sleep(1)
    events = await replay(swarm.peers[0])
    assert [(e.position, e.seq, e.publisher) for e in events] == [
        (n, n, peer.id) for n in range(1, 11)
    ]
    assert await numbers(peer, start=8) == [7, 8, 9]
    assert await numbers(peer, start=events[6].time) == [6, 7, 8, 9]
    assert await numbers(peer, start=events[6].time + timedelta(microseconds=1)) == [7, 8, 9]
    assert await numbers(peer, start=datetime(1900, 1, 1, tzinfo=UTC), where="n < 2") == [0, 1]
    assert await numbers(peer, pattern="t.1", where="n > 4") == [5, 7, 9]
    for start in ("new", 11, datetime(2999, 1, 1, tzinfo=UTC)):
        assert await numbers(peer, start=start) == []
    with pytest.raises(BadInput, match="no position 12 yet"):
        await replay(peer, start=12)
    for wrong in ("last", -1, True, datetime(2026, 1, 1)):
        with pytest.raises(BadInput, match="start"):
            peer.stream("s", start=wrong)


@on_swarm(1)
async def test_the_filter_is_applied_at_the_host(swarm):
    reader = await stocked(swarm, 12_000, size=100)
    before = reader.statistics().bytes_received
    assert await numbers(reader, where="n = 7 OR n = 11999") == [7, 11_999]
    assert reader.statistics().bytes_received - before < 20_000


@on_swarm(5)
async def test_a_reader_follows_a_stream_through_the_loss_of_its_leaders(swarm):
    publisher, reader = await stocked(swarm, 2), await swarm.client()
    async with reader.stream("s", start="new") as events:
        assert not await maybe(events, 1)
        for n in range(2, 6):
            if n % 2:
                await swarm.kill(holders(swarm, "stream/s")[0])
            await publisher.publish("t.x", {"n": n}, id=str(n), wait="stored")
            await publisher.publish("t.x", {"n": n}, id=str(n), wait="stored")
            assert (await maybe(events, 10)).position == events.position == n + 1
            await regain_voters(publisher)
        assert not await maybe(events, 1)


@on_swarm(1)
async def test_retention_drops_the_oldest_events_and_a_reader_that_is_behind_is_told(swarm):
    peer = await stocked(swarm, 5, size=1000, max_bytes=3200, max_age=60)
    assert await numbers(peer) == [2, 3, 4]
    async with peer.stream("s", start=1) as events:
        with pytest.raises(Missed, match="dropped 2 events"):
            await events.receive()
        assert (await events.receive()).position == 3
    await trio.sleep(40)
    await send(peer, [5])
    await trio.sleep(30)
    status = await events.status()
    assert (status.events, status.first, status.last, status.max_age) == (1, 6, 6, 60)
    await peer.create_stream("s", "t.>", max_age=1)
    assert await numbers(peer) == []
    assert replica_of(swarm.peers[0], "stream/s").record.size < 2000


@pytest.mark.parametrize("whose", ["publisher", "host"])
@on_swarm(1)
async def test_one_wrong_clock_does_not_move_an_events_time(swarm, whose):
    peer = await stocked(swarm, 1)
    swarm.site(peer if whose == "publisher" else swarm.peers[0]).clock_skew = 30 * 86_400
    await trio.sleep(10)
    await peer.publish("t.x", wait="stored")
    first, second = await replay(peer)
    assert 10 <= (second.time - first.time).total_seconds() < 11


@on_swarm(3)
async def test_mailboxes_on_a_stream_start_where_they_like_and_keep_their_own_letters(swarm):
    peer = await stocked(swarm, 6)
    await peer.create_mailbox("all", "t.>", where="n >= 2", stream="s", start="first")
    await peer.create_mailbox("later", "t.x", stream="s")
    await peer.publish("t.x", {"n": 6}, bytes(600_000), wait="stored")
    await peer.create_stream("s", "t.>", max_age=1)
    await trio.sleep(2)
    assert await numbers(peer) == []
    assert (await peer.stream("s").status()).mailboxes == ["all", "later"]
    assert await read_all(peer, "all") == [2, 3, 4, 5, 6]
    with pytest.raises(BadInput, match="must be removed first: all, later"):
        await peer.remove_stream("s")
    async with peer.mailbox("later") as box:
        assert len((await box.receive()).data) == 600_000
        await peer.remove_mailbox("later")
        with pytest.raises(NoSuchMailbox):
            await box.receive()
    await peer.remove_mailbox("all")
    await trio.sleep(1)
    rows = await rows_on(holders(swarm, "stream/s")[0], "stream/s")
    assert [key[:1] for key in rows] == [b"c", b"m", b"s", b"t"]


@on_swarm(1)
async def test_a_full_mailbox_keeps_its_stream_from_dropping_what_it_lacks(swarm):
    peer = await stocked(swarm, 0, max_bytes=2000)
    await peer.create_mailbox("m", "t.>", stream="s", max_events=2)
    await send(peer, range(6), size=1000)
    await peer.flush()
    await send(peer, [6])
    with pytest.raises(Unavailable, match="the mailbox m on it has reached its max_events"):
        await peer.flush()
    assert await read_all(peer) == list(range(7))


@on_swarm(1)
async def test_a_mailbox_needs_a_stream_that_has_something_for_it(swarm):
    peer = await stocked(swarm, 0)
    with pytest.raises(NoSuchStream, match="no stream named other"):
        await peer.create_mailbox("m", "t.>", stream="other")
    with pytest.raises(BadInput, match="nothing of u"):
        await peer.create_mailbox("m", "u", stream="s")
    with pytest.raises(BadInput, match="only in a stream"):
        await peer.create_mailbox("m", "t.>", start="first")
    with pytest.raises(BadInput, match="no position 2 yet"):
        await peer.create_mailbox("m", "t.>", stream="s", start=2)
    await peer.create_mailbox("m", "t.>", stream="s", start=datetime(3000, 1, 1, tzinfo=UTC))
    await peer.publish("t.x", wait="stored")
    assert (await peer.mailbox("m").status()).backlog == 0
    with pytest.raises(BadInput, match="is fed from the stream s"):
        await peer.create_mailbox("m", "t.>")


@on_swarm(3)
async def test_removing_a_stream_ends_its_readers_and_its_name_starts_anew(swarm):
    peer = await stocked(swarm, 3)
    assert (await peer.streams(), await peer.mailboxes()) == (["s"], [])
    async with peer.stream("s", start="new") as events:
        await swarm.peers[0].remove_stream("s")
        await peer.create_stream("s", "t.x")
        with pytest.raises(NoSuchStream, match="has been removed"):
            await events.receive()
    await peer.publish("t.x", {"n": 9}, wait="stored")
    assert [(event.position, event.attributes) for event in await replay(peer)] == [(1, {"n": 9})]


@on_swarm(1)
async def test_rights_limit_who_creates_and_reads_a_stream(swarm):
    host = swarm.peers[0]
    creator = await swarm.client(ticket := host.invite(allow=["stream:s", "sub:t.* where n > 0"]))
    with pytest.raises(Denied, match="stream:other"):
        await creator.create_stream("other", "t.x")
    await creator.create_stream("s", "t.x")
    await send(host, range(3))
    await host.flush()
    reader = await swarm.client(host.invite(allow=["stream:s"]))
    assert await numbers(reader) == [1, 2]
    with pytest.raises(Denied, match="stream:s"):
        await replay(await swarm.client(host.invite(allow=["sub:>", "mailbox:>"])))
    await host.revoke(ticket)
    with pytest.raises(Denied, match="is suspended"):
        await replay(reader)


@on_swarm(3)
async def test_a_position_that_a_recovery_lost_is_not_given_again(swarm):
    peer = await stocked(swarm, 1)
    *others, survivor = holders(swarm, "stream/s")
    await swarm.kill(survivor)
    await peer.publish("t.x", {"n": 1}, wait="stored")
    await swarm.kill(*others)
    survivor = await swarm.restart(survivor)
    await survivor.recover()
    await swarm.add()
    await survivor.publish("t.x", {"n": 2}, wait="stored")
    kept, new = await replay(survivor)
    assert (kept.position, new.attributes) == (1, {"n": 2})
    assert new.position > 2
    assert await numbers(survivor, start=new.time) == await numbers(survivor, start=3) == [2]


@on_swarm(1)
async def test_a_reader_misses_only_what_was_dropped_before_it_came_to_it(swarm):
    peer = await stocked(swarm, 1, max_age=5)
    async with peer.stream("s") as idle, peer.stream("s", where="n > 100") as choosy:
        await send(peer, [1])
        assert not await maybe(choosy, 10)
        assert (await idle.receive()).position == 1
        with pytest.raises(Missed, match="dropped 1 event"):
            await idle.receive()
        assert idle.position == choosy.position == 2


@on_swarm(1)
async def test_a_suspended_mailbox_that_fills_its_stream_keeps_no_publisher_waiting(swarm):
    peer, ticket = await stocked(swarm, 0, max_bytes=1500), swarm.peers[0].invite(allow=["client"])
    await (await swarm.client(ticket)).create_mailbox("m", "t.>", stream="s", max_events=1)
    await send(peer, range(4), size=1000)
    await peer.flush()
    await swarm.peers[0].revoke(ticket)
    with trio.fail_after(2), pytest.raises(Unavailable, match="the mailbox m is suspended"):
        await peer.publish("t.x", wait="stored")
    with pytest.raises(Unavailable):
        await peer.flush()


@on_swarm(3)
async def test_a_recovered_stream_takes_no_event_until_it_has_its_mailboxes_again(swarm):
    peer = await stocked(swarm, 1)
    await swarm.add()
    await swarm.add()
    await regain_voters(peer)
    *others, survivor = holders(swarm, "stream/s")
    await swarm.kill(survivor)
    await peer.create_mailbox("m", "t.>", stream="s")
    await swarm.kill(*others)
    await (await swarm.restart(survivor)).recover()
    await peer.publish("t.x", {"n": 1}, wait="stored")
    assert await read_all(peer) == [1]
