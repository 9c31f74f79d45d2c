import asyncio
import contextlib
import contextvars
import math
import threading

import pytest

import ringway.asyncio
from ringway import BadInput, Denied, OutcomeUnknown, RemoteError, Unavailable, current_caller
from ringway.bridge import calls
from ringway.streams.machine import loans
from tests.peers.bridge.conftest import (
    TIMEOUT,
    cancel,
    cancel_as_it_arrives,
    on_asyncio,
    started,
    wait_until,
)


@on_asyncio
async def test_events_come_in_order_and_iteration_ends_with_the_subscription(peer, name):
    async with peer.subscribe(name, "n >= 0") as events:
        for n in range(-5, 2000):
            await peer.publish(name, {"n": n})
        await peer.flush()
    assert [event.attributes["n"] async for event in events] == list(range(2000))
    with pytest.raises(BadInput, match="closed"):
        await events.receive()


@on_asyncio
async def test_receives_that_time_out_at_any_moment_lose_nothing(peer, name):
    async def publish():
        for n in range(200):
            await peer.publish(name, {"n": n})
            await asyncio.sleep(n % 3 / 2000)

    async with peer.subscribe(name) as events, asyncio.TaskGroup() as tasks:
        tasks.create_task(publish())
        got = []
        while len(got) < 200:
            with contextlib.suppress(TimeoutError):
                got.append(await asyncio.wait_for(events.receive(), 0.0003))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.0003):
                    got += await events.receive_many()
    assert [event.attributes["n"] for event in got] == list(range(200))


@on_asyncio
async def test_a_watch_keeps_the_entry_of_a_cancelled_receive(peer, name):
    async with (bucket := peer.bucket(name, everywhere=True)).watch() as watch:
        await bucket.put("key", b"1")
        await cancel_as_it_arrives(watch)
        assert (await watch.receive()).value == b"1"


@on_asyncio
async def test_that_entry_is_not_older_than_what_its_session_has_written_since(peer, name):
    async with (bucket := peer.session().bucket(name, everywhere=True)).watch() as watch:
        await bucket.put("key", b"1")
        await cancel_as_it_arrives(watch)
        await bucket.put("key", b"2")
        assert (await watch.receive()).value == b"2"


@on_asyncio
async def test_entries_that_have_crossed_together_keep_up_with_their_session(peer, name):
    bucket, keys = peer.bucket(name, everywhere=True), {str(n) for n in range(12)}
    for key in keys:
        await bucket.put(key, b"old")
    async with bucket.watch(current=True) as watch:
        unread = keys - {(await watch.receive()).key for _ in range(5)}
        assert len(watch._incoming._items) > 1
        changed = watch._incoming._items[-1].key
        await bucket.put(changed, b"new")
        entries = [await watch.receive() for _ in unread]
        assert {each.key: each.value for each in entries} == {
            key: b"new" if key == changed else b"old" for key in unread
        }


@on_asyncio
async def test_two_readers_of_a_watch_get_each_key_once_while_their_session_writes(peer, name):
    bucket, keys = peer.bucket(name, everywhere=True), [f"watched/{n:02}" for n in range(20)]
    for key in keys:
        await bucket.put(key, b"")

    async def keep_writing():
        while True:
            await bucket.put("other", b"")

    async def read_half():
        return [(await watch.receive()).key for _ in keys[::2]]

    async with bucket.watch("watched/", current=True) as watch:
        writing = await started(keep_writing())
        first, second = await asyncio.gather(read_half(), read_half())
        await cancel(writing)
    assert sorted(first + second) == keys


@on_asyncio
async def test_the_letter_of_a_cancelled_receive_is_kept_or_given_back(peer, name, monkeypatch):
    monkeypatch.setattr(loans, "LONGEST_AHEAD", TIMEOUT)
    await peer.create_mailbox(name, name, ack_timeout=4 * TIMEOUT, max_deliveries=1)
    await peer.publish_many([(name, {"n": n}, b"") for n in range(2)], wait="received")
    async with peer.mailbox(name) as box:
        await cancel_as_it_arrives(box)
        await (first := await box.receive()).ack()
        await cancel_as_it_arrives(box)
    async with box:
        await (second := await anext(box)).ack()
    assert [(each.attributes["n"], each.deliveries) for each in (first, second)] == [(0, 1), (1, 1)]
    assert (await box.status()).backlog == 0
    with pytest.raises(BadInput, match="has ended"):
        await second.ack()


@on_asyncio
async def test_a_cancelled_publish_has_published_nothing(peer, name):
    async with peer.subscribe(name) as events:
        publishing = await started(peer.publish(name, {"n": 0}))
        wait_until(lambda: peer._outgoing._queue.epoch.ads)  # the peer has admitted the event
        await cancel(publishing)
        await peer.publish(name, {"n": 1})
        assert (await events.receive()).attributes == {"n": 1}


@on_asyncio
async def test_delivered_waits_for_the_program_and_not_for_its_peer(peer, name):
    async with peer.subscribe(name) as events:
        await peer.publish(name)
        publishing = asyncio.create_task(peer.publish(name, wait="delivered"))
        await events.receive()
        await peer.flush()
        assert not (await asyncio.wait([publishing], timeout=0.2))[0]
        await events.receive()
        await publishing


@on_asyncio
async def test_a_block_that_is_cancelled_as_it_is_entered_is_left(peer, name):
    service = peer.serve(name, str)
    entering = await started(service.open())
    wait_until(lambda: service._is_open)
    await cancel(entering)
    with pytest.raises(ringway.NoServer):
        await peer.call(name)


@on_asyncio
async def test_handlers_run_on_the_loop_in_the_programs_context(peer, name):
    colour = contextvars.ContextVar("colour")

    class Served:
        def where(self):
            return [threading.get_ident(), colour.get(), current_caller().name]

        async def nested(self):
            return await peer.stub(name).where()

        async def fail(self):
            raise SystemExit("no")

    colour.set("red")
    async with peer.serve(name, Served()):
        assert await peer.stub(name).nested() == [threading.get_ident(), "red", "tester"]
        with pytest.raises(RemoteError, match="SystemExit: no"):
            await peer.stub(name).fail()


@on_asyncio
async def test_a_handler_is_cancelled_with_its_call_and_never_outlives_its_block(peer, name):
    began, ended = asyncio.Queue(), asyncio.Queue()

    async def handler(request):
        began.put_nowait(request)
        try:
            await asyncio.Future()
        finally:
            await peer.flush()
            ended.put_nowait(request)

    with contextlib.suppress(KeyError):
        async with peer.serve(name, handler):
            calling = asyncio.create_task(peer.call(name, 1))
            await began.get()
            await cancel(calling)
            assert await ended.get() == 1
            calling = asyncio.create_task(peer.call(name, 2))
            await began.get()
            raise KeyError
    assert ended.get_nowait() == 2
    with pytest.raises(OutcomeUnknown):
        await calling


@on_asyncio
async def test_a_handlers_own_calls_get_its_deadline(peer, name):
    async def outer(_):
        return await peer.call(f"{name}.inner")

    async def inner(_):
        return calls._handling.get().deadline < math.inf

    async with peer.serve(name, outer), peer.serve(f"{name}.inner", inner):
        assert [await peer.call(name, timeout=each) for each in (None, 60)] == [False, True]


@on_asyncio
async def test_a_handler_can_close_the_peer(peer, name):
    service = await peer.serve(name, lambda _: peer.close()).open()
    for wait in (peer.call(name), service.serve_forever()):
        with pytest.raises(Unavailable):
            await wait


def test_a_blocked_loop_holds_up_nothing_that_the_peer_does(ticket, peer, name):
    async def main():
        async with ringway.asyncio.open_peer(ticket) as blocked, blocked.subscribe(name) as events:
            with peer.subscribe(f"{name}.back") as replies:
                await blocked.publish(f"{name}.back")
                replies.receive()  # the loop does not run from here
                peer.publish(name, wait="received")
            await events.receive()

    asyncio.run(main())


def test_a_peer_and_its_blocks_belong_to_no_task_or_loop(ticket, name):
    async def open_both():
        peer = await ringway.asyncio.open_peer(ticket)
        return peer, await peer.subscribe(name).open()

    peer, events = asyncio.run(open_both())
    asyncio.run(peer.publish(name, data=b"x"))
    assert asyncio.run(events.receive()).data == b"x"
    for closing in (peer, events, peer):
        asyncio.run(closing.close())
    with pytest.raises(Unavailable, match="closed"):
        asyncio.run(peer.publish(name))
    assert peer.statistics().events_published == 1


def test_errors_leave_a_peer_as_themselves_and_end_its_thread(invite):
    async def main(ticket):
        async with ringway.asyncio.open_peer(ticket) as peer, peer.subscribe("secret"):
            pass

    async def cancelled(ticket):
        await cancel(await started(main(ticket)))

    before = {each for each in threading.enumerate() if each.name == "ringway"}
    with pytest.raises(Denied, match="sub:secret"):
        asyncio.run(main(invite("sub:open")))
    with pytest.raises(BadInput):
        asyncio.run(main("no ticket"))
    asyncio.run(cancelled(invite("client")))
    wait_until(lambda: {each for each in threading.enumerate() if each.name == "ringway"} <= before)
