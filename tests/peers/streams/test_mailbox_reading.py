import contextlib

import pytest
import trio

from ringway import BadInput, Event, NoSuchMailbox
from ringway.pubsub.events import MAX_DATA
from ringway_overlay.tasks import for_each, open_nursery
from tests.peers.pubsub.scenarios import every_overlay, on_swarm, send
from tests.peers.streams.scenarios import filled, holders, maybe, read_all, rows_on, work


@every_overlay
@on_swarm(6)
async def test_a_mailbox_keeps_matching_events_for_a_reader_that_comes_later(swarm, overlay):
    publisher = await swarm.client(swarm.peers[0].invite(allow=["pub:>"], name="sensor"))
    await send(publisher, [100])
    await publisher.flush()
    await swarm.peers[0].create_mailbox("m", "t.>", where="n >= 3")
    await send(publisher, range(6))
    await send(publisher, [7], "other.x")
    await swarm.leave(publisher)
    async with (await swarm.client()).mailbox("m") as box:
        first = await box.receive()
        assert isinstance(first, Event)
        assert (first.publisher, first.sender, first.seq) == (publisher.id, "sensor", 5)
        assert (first.subject, first.attributes, first.deliveries) == ("t.x", {"n": 3}, 1)
        await first.ack()
        assert await work(box) == [4, 5]
    assert await read_all(swarm.peers[1]) == []


@on_swarm(3)
async def test_a_publisher_in_full_flow_misses_no_event_of_a_new_mailbox(swarm):
    publisher, published = await swarm.client(), []

    async def flow():
        while len(published) < 400:
            await send(publisher, [len(published)])
            published.append(None)
            await trio.sleep(0.01)

    async with open_nursery() as nursery:
        nursery.start_soon(flow)
        await trio.sleep(1.3)
        await swarm.peers[0].create_mailbox("m", "t.x")
        first_owed = len(published)
    await publisher.flush()
    numbers = await read_all(swarm.peers[1])
    assert 100 < numbers[0] <= first_owed < 400
    assert numbers == list(range(numbers[0], 400))


@on_swarm(3)
async def test_a_waiting_reader_gets_an_event_at_once(swarm):
    publisher = await filled(swarm, 0)
    async with swarm.peers[0].mailbox("m") as box:
        assert not await maybe(box, 10)
        await send(publisher, [1])
        assert (await maybe(box, 2)).attributes == {"n": 1}


@on_swarm(3)
async def test_slow_readers_share_the_work_evenly_and_none_is_done_twice(swarm):
    await filled(swarm, 60)
    shares = []

    async def share(peer):
        async with peer.mailbox("m") as box:
            shares.append(await work(box, pause=1))

    async with open_nursery() as nursery:
        for peer in [await swarm.client() for _ in range(3)]:
            nursery.start_soon(share, peer)
    assert sorted(n for each in shares for n in each) == list(range(60))
    assert all(15 <= len(each) <= 25 for each in shares)


@on_swarm(3)
async def test_a_quick_reader_is_sent_events_by_the_batch(swarm):
    reader = await filled(swarm, 3000)
    before = reader.statistics().datagrams_sent
    assert await read_all(reader) == list(range(3000))
    assert reader.statistics().datagrams_sent - before < 400


@on_swarm(3)
async def test_events_fetched_ahead_of_a_reader_that_slows_down_go_to_another(swarm):
    await filled(swarm, 100)
    async with swarm.peers[0].mailbox("m") as first, swarm.peers[1].mailbox("m") as second:
        for _ in range(20):
            await (await first.receive()).ack()
        await trio.sleep(2)
        letters = await second.receive_many()
        assert [(e.attributes["n"], e.deliveries) for e in letters] == [
            (n, 1) for n in range(20, 100)
        ]


@on_swarm(3)
async def test_an_event_that_is_not_acknowledged_in_time_goes_to_another(swarm):
    await filled(swarm, 1, ack_timeout=10)
    async with swarm.peers[0].mailbox("m") as first, swarm.peers[1].mailbox("m") as second:
        await first.receive()
        assert not await maybe(second, 9.5)
        assert (await maybe(second, 3)).deliveries == 2


@on_swarm(3)
async def test_extending_keeps_an_event_for_as_long_as_the_work_takes(swarm):
    await filled(swarm, 1, ack_timeout=5)
    async with swarm.peers[0].mailbox("m") as first, swarm.peers[1].mailbox("m") as second:
        letter = await first.receive()
        for _ in range(5):
            assert not await maybe(second, 3)
            await letter.extend()
        await letter.ack()
        assert not await maybe(second, 10)


@on_swarm(3)
async def test_a_retried_event_comes_back_first_or_after_its_delay(swarm):
    await filled(swarm, 20)
    async with swarm.peers[0].mailbox("m") as box:
        for _ in range(4):
            await (await box.receive()).ack()
        await (await box.receive()).retry()
        again = await box.receive()
        assert (again.attributes["n"], again.deliveries) == (4, 2)
        await again.retry(after=20)
        assert await work(box) == list(range(5, 20))
        assert (await maybe(box, 20)).deliveries == 3
        with pytest.raises(BadInput, match="delay"):
            await again.retry(after=float("nan"))


@on_swarm(3)
async def test_an_event_that_keeps_failing_becomes_a_dead_letter(swarm):
    peer = await filled(swarm, 3, max_deliveries=3, ack_timeout=1)
    seen = []
    async with peer.mailbox("m") as box:
        while letter := await maybe(box, 5):
            seen.append((letter.attributes["n"], letter.deliveries))
            if letter.attributes["n"] != 1:
                await letter.ack()
    assert seen == [(0, 1), (1, 1), (2, 1), (1, 2), (1, 3)]
    status = await box.status()
    assert (status.backlog, status.dead) == (0, 1)
    assert await read_all(peer, dead=True) == [1]
    assert (await box.status()).dead == (await box.status()).bytes == 0


@on_swarm(3)
async def test_an_event_that_crashes_its_readers_takes_no_others_with_it(swarm):
    peer = await filled(swarm, 5, max_deliveries=2)
    for expected in ([0, 1, 2, 3, 4], [0]):
        async with peer.mailbox("m") as box:
            assert [letter.attributes["n"] for letter in await box.receive_many()] == expected
    assert await read_all(peer) == [1, 2, 3, 4]
    assert await read_all(peer, dead=True) == [0]


@on_swarm(3)
async def test_leaving_gives_back_what_is_unacknowledged_and_counts_only_what_was_seen(swarm):
    peer = await filled(swarm, 30)
    async with peer.mailbox("m") as box:
        letters = [await box.receive() for _ in range(10)]
        for letter in letters[:9]:
            await letter.ack()
    with pytest.raises(BadInput, match="has ended"):
        await letters[9].ack()
    async with box:
        rest = [(e.attributes["n"], e.deliveries) for e in await box.receive_many()]
    assert rest == [(9, 2), *((n, 1) for n in range(10, 30))]


@pytest.mark.parametrize("ending", ["cancelled", "raised"])
@on_swarm(3)
async def test_acknowledgements_hold_however_the_block_ends(swarm, ending):
    peer = await filled(swarm, 30)
    with trio.CancelScope() as scope, pytest.raises(KeyError):  # noqa: PT012
        async with peer.mailbox("m") as box:
            for _ in range(10):
                await (await box.receive()).ack()
            if ending == "cancelled":
                scope.cancel()
                await trio.sleep(1)
            raise KeyError
    assert await read_all(peer) == list(range(10, 30))


@on_swarm(3)
async def test_cancelling_a_receive_at_any_moment_loses_and_repeats_nothing(swarm):
    peer, found = await filled(swarm, 40), []
    async with peer.mailbox("m") as box:
        for attempt in range(2000):
            if letter := await maybe(box, attempt % 7 * 0.002):
                found.append((letter.attributes["n"], letter.deliveries))
                await letter.ack()
    assert found == [(n, 1) for n in range(40)]


@on_swarm(3)
async def test_status_shows_the_backlog(swarm):
    peer = await filled(swarm, 10, max_events=50)
    await trio.sleep(100)
    async with peer.mailbox("m") as box:
        first, *_ = await box.receive_many(3)
        await first.ack()
        await box.flush()
        status = await swarm.peers[0].mailbox("m").status()
    assert (status.pattern, status.backlog, status.in_flight, status.dead) == ("t.>", 9, 2, 0)
    assert (status.max_events, status.max_age, status.creator) == (50, None, "client")
    assert 100 < status.oldest < 102


@on_swarm(3)
async def test_a_drained_mailbox_leaves_no_row_of_any_letter(swarm):
    peer = await filled(swarm, 3000)
    await read_all(peer)
    assert [key[:1] for key in await rows_on(holders(swarm)[0])] == [b"c", b"m", b"q", b"t"]


@on_swarm(1)
async def test_the_largest_event_is_kept_whole(swarm):
    (host,) = swarm.peers
    await host.create_mailbox("m", "t.x")
    attributes = {"n": 0, "text": "x" * 500_000}
    await host.publish("t.x", attributes, bytes(MAX_DATA), wait="received")
    async with host.mailbox("m") as box:
        letter = await box.receive()
    assert (letter.attributes, len(letter.data)) == (attributes, MAX_DATA)


@on_swarm(3)
async def test_a_mailbox_that_does_not_exist_cannot_be_read(swarm):
    peer = await swarm.client()
    with pytest.raises(NoSuchMailbox, match="no mailbox named m"):
        await read_all(peer)
    with pytest.raises(BadInput, match="inside its `async with`"):
        await peer.mailbox("m").receive()
    with pytest.raises(BadInput, match="contains whitespace"):
        peer.mailbox("two words")


@on_swarm(3)
async def test_a_late_acknowledgement_removes_a_dead_letter(swarm):
    peer = await filled(swarm, 3, ack_timeout=1, max_deliveries=1)
    async with peer.mailbox("m") as box:
        letters = await box.receive_many()
        await trio.sleep(2)
        assert (len(letters), (await box.status()).dead) == (3, 3)
        await letters[1].ack()
    assert await read_all(peer, dead=True) == [0, 2]


@on_swarm(3)
async def test_a_released_event_comes_back_uncounted(swarm):
    async with (await filled(swarm, 1, max_deliveries=1)).mailbox("m") as box:
        await (await box.receive()).release()
        assert (await box.receive()).deliveries == 1


@on_swarm(3)
async def test_a_program_that_exits_after_acknowledging_is_not_given_the_event_again(swarm):
    peer = await filled(swarm, 2)

    async def work_once():
        async with peer.mailbox("m") as box:
            await (await box.receive()).ack()
            raise SystemExit

    with pytest.raises(SystemExit):
        await work_once()
    await swarm.kill(peer)
    assert await read_all(swarm.peers[0]) == [1]


@pytest.mark.parametrize("upset", ["retry", "pause", "leave"])
@pytest.mark.parametrize("after", [0, 0.2])  # while the early fetch is on its way, or has come
@on_swarm(1)
async def test_letters_that_were_fetched_early_overtake_none_and_count_as_unseen(
    swarm, upset, after
):
    async def read(count):
        letters = [await box.receive() for _ in range(count)]
        for letter in letters:
            await letter.ack()
        return [(letter.attributes["n"], letter.deliveries) for letter in letters]

    peer, first = await filled(swarm, 3000), 1 + 8 + 64 + 512
    async with peer.mailbox("m") as box:
        await read(first)
        letter = await box.receive()
        await trio.sleep(after)
        assert not after or (await box.status()).in_flight == 3000 - first
        if upset == "retry":
            await letter.retry()
            assert await read(1) == [(first, 2)]
        else:
            await letter.ack()
        if upset == "pause":
            await trio.sleep(2)
            assert (await box.status()).in_flight == 0
        seen = [] if upset == "leave" else await read(2100)
    async with peer.mailbox("m") as box:
        seen += await read(2999 - first - len(seen))
    assert seen == [(n, 1) for n in range(first + 1, 3000)]
    assert (await box.status()).backlog == 0


@on_swarm(1)
async def test_readers_whose_letters_fill_the_results_kept_for_their_peer_meet_no_error(swarm):
    peer, numbers = await swarm.client(), []
    await peer.create_mailbox("m", "t.x")
    await peer.publish_many([("t.x", {"n": n}, bytes(250_000)) for n in range(24)], wait="stored")

    async def read(box):
        first = await box.receive()
        await trio.sleep_until(together)
        await first.ack()
        async with open_nursery() as nursery:
            nursery.start_soon(box.flush)
            second = await box.receive()
        numbers.extend(each.attributes["n"] for each in (first, second))

    async with contextlib.AsyncExitStack() as stack:
        boxes = [await stack.enter_async_context(peer.mailbox("m")) for _ in range(12)]
        together = trio.current_time() + 10
        await for_each(boxes, read)
    assert sorted(numbers) == list(range(24))
