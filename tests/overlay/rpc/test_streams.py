import weakref

import pytest
import trio

from ringway_overlay.errors import Malformed, TooLarge
from ringway_overlay.limits.stream_memory import WINDOW
from ringway_overlay.link import Abandoned
from ringway_overlay.packing import pack
from ringway_overlay.rpc import MAX_MESSAGE
from tests.overlay.support import CUSTOM_STREAM, ROUND_TRIP, scenario, within

CHUNK = bytes(16 << 10)


async def stream_between(a, b):
    """Both ends of a new stream."""
    hand_over, accepted = trio.open_memory_channel(1)

    async def hold(stream, request):
        hand_over.send_nowait(stream)
        await trio.sleep_forever()

    b.rpc.serve_stream(CUSTOM_STREAM, hold)
    return await a.open(b), await accepted.receive()


async def send_until_blocked(stream):
    sent = 0
    with trio.move_on_after(60):
        while True:
            await stream.send(CHUNK)
            sent += len(CHUNK)
    return sent


@scenario(loss=0.2, duplication=0.1, reordering=0.1)
async def test_sixteen_mebibytes_arrive_intact_through_loss_duplication_and_reordering(net):
    a, b = await net.hosts()
    await a.upload(b, net.world.random.randbytes(16 << 20))
    print(f"{trio.current_time():.0f} s, {a.traffic.bytes_sent / (16 << 20):.2f} times the bytes")
    assert b.uploaded == {"": 16 << 20}
    assert a.traffic.bytes_sent < 1.6 * (16 << 20)


@scenario(loss=0.1, duplication=0.5, reordering=0.5, reordering_delay=0.5)
async def test_messages_arrive_once_and_in_order_in_both_directions(net):
    ends = await stream_between(*await net.hosts())
    for n in range(300):
        for end in ends:
            await end.send(pack(n))
    for end in ends:
        end.send_nowait(last=True)
    for end in ends:
        assert [await end.receive(int) for _ in range(300)] == list(range(300))
        with pytest.raises(trio.EndOfChannel):
            await end.receive(int)
    await net.quiet()


@scenario()
async def test_a_stalled_reader_bounds_its_sender_and_holds_up_nothing_else(net):
    a, b = await net.hosts()
    near, far = await stream_between(a, b)
    assert await send_until_blocked(near) <= 256 << 10

    for _ in range(4):
        await far.receive_bytes()
    assert WINDOW / 2 < await send_until_blocked(near) <= WINDOW + (64 << 10)
    assert await send_until_blocked(near) == 0
    with within(1.1 * ROUND_TRIP):
        await a.call(b)


@scenario()
async def test_lost_credit_is_granted_again(net):
    a, b = await net.hosts()
    near, far = await stream_between(a, b)
    await send_until_blocked(near)
    net.drop(lambda sent: sent.source == b.address, limit=3)
    for _ in range(10):
        assert await far.receive_bytes() == CHUNK


@scenario()
async def test_a_sender_is_told_when_its_reader_has_returned(net):
    a, b = await net.hosts()
    b.rpc.serve_stream(CUSTOM_STREAM, lambda stream, _: stream.send(b"enough"))
    with await a.open(b) as stream:
        with pytest.raises(Abandoned, match="stopped reading"):
            await send_until_blocked(stream)
        assert await stream.receive_bytes() == b"enough"


@scenario()
async def test_leaving_a_stream_cancels_its_handler_and_frees_the_link(net):
    near, far = await stream_between(*await net.hosts())
    with near:
        pass
    with pytest.raises(Abandoned):
        await far.receive_bytes()
    await net.quiet()


@scenario()
async def test_a_failed_stream_keeps_nothing_of_those_who_tried_it(net):
    near, far = await stream_between(*await net.hosts())

    async def try_it(belonging):
        try:
            await far.receive_bytes()
        except Abandoned:
            return weakref.ref(belonging)

    with near:
        pass
    assert (await try_it(trio.Event()))() is None


@scenario()
async def test_a_cancelled_receive_loses_nothing(net):
    near, far = await stream_between(*await net.hosts())
    message = net.world.random.randbytes(200_000)
    await near.send(message)
    received = None
    while received is None:
        with trio.move_on_after(0.01):
            received = await far.receive_bytes()
    assert received == message


@scenario()
async def test_a_batch_with_an_oversized_message_sends_none_of_it(net):
    near, far = await stream_between(*await net.hosts())
    with pytest.raises(TooLarge):
        near.send_nowait(b"first", bytes(MAX_MESSAGE + 1))
    near.send_nowait(b"next")
    assert await far.receive_bytes() == b"next"


@scenario()
async def test_nothing_can_follow_the_last_message(net):
    near, far = await stream_between(*await net.hosts())
    near.send_nowait(last=True)
    with pytest.raises(trio.ClosedResourceError):
        near.send_nowait(b"more")
    with pytest.raises(Malformed, match="a message was due"):
        await far.expect(int)


@scenario()
async def test_messages_are_handled_as_they_come_but_not_during_a_pause_or_after_the_end(net):
    near, far = await stream_between(*await net.linked_hosts())
    seen, resume = [], trio.Event()

    def handle(message):
        seen.append(message)
        if message == b"stop":
            scope.cancel()
        return resume.wait() if message == b"pause" else None

    async def send():
        near.send_nowait(b"first", b"pause", b"held")
        await trio.sleep(ROUND_TRIP)
        assert seen == [b"first", b"pause"]
        resume.set()
        near.send_nowait(b"stop", b"left", last=True)

    net.nursery.start_soon(send)
    with trio.CancelScope() as scope:
        await far.receive_each(handle)
    assert seen == [b"first", b"pause", b"held", b"stop"]
    with pytest.raises(trio.EndOfChannel):
        await far.receive_each(handle)
    assert seen[4:] == [b"left"]


@scenario()
async def test_small_messages_share_an_acknowledgement_but_a_gap_is_reported_at_once(net):
    a, b = await net.linked_hosts()
    near, _ = await stream_between(a, b)
    await trio.sleep(1)
    net.wire.clear()
    for _ in range(16):
        near.send_nowait(b"small")
        await trio.sleep(0.002)
    await trio.sleep(1)
    assert len(net.sent(by=b)) == 2
    net.drop(lambda sent: sent.source == a.address, limit=1)
    near.send_nowait(b"lost")
    near.send_nowait(b"after the gap")
    await trio.sleep(ROUND_TRIP / 2 + 0.005)
    assert len(net.sent(by=b)) == 3
