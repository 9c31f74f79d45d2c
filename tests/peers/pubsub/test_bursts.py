"""Events take shortcuts in bulk, which must change nothing that a program can see."""

import contextlib
import datetime
import enum
import random
import types

import pytest
import trio
from msgspec import msgpack

from ringway import BadInput, Denied, Error, TooLarge
from ringway.inspection import Internals
from ringway.pubsub.events import MAX_ATTRIBUTES, as_received
from ringway.pubsub.protocol import Batch, Published
from ringway.pubsub.validation import read_batch, read_for_program
from ringway.values import MAX_DEPTH
from ringway_overlay.errors import Malformed
from ringway_overlay.packing import pack
from ringway_overlay.rpc.stream import MAX_ITEMS
from ringway_overlay.tasks import open_background
from tests.seeds import shifted

from .scenarios import drain, on_swarm, send, take


class Colour(enum.Enum):
    RED = "red"


def nested(depth, deepest):
    return [nested(depth - 1, deepest)] if depth else deepest


ENDLESS = []
ENDLESS += [ENDLESS] * 100
ODD = [
    ("t.x", None, b""),
    ("u.y", {"n": 1}, b"another advertisement"),
    ("t.x", {"n": [1, {"a": 2}]}, b""),
    ("t.x", {"n": Colour.RED}, b""),
    ("t.x", {"at": {"when": [datetime.date(2026, 1, 2)], "where": (1, 2), b"key": b""}}, b""),
    ("t.x", {"n": 5}, bytearray(b"x")),
    ["t.x", {"n": 5}, bytes(1000)],
    ("t.x", {"n": 5}, bytes(300_000)),
]
REFUSED = [
    ("t.*", {}, b""),
    (7, {}, b""),
    ("t.x", {1: 1}, b""),
    ("t.x", {"n": 2**64}, b""),
    ("t.x", {"n": -(2**63) - 1}, b""),
    ("t.x", {"n": "\ud800"}, b""),
    ("t.x", {"n": object()}, b""),
    ("t.x", {"n": [{"at": {1: 1}}]}, b""),
    ("t.x", {"n": [{"at": 2**64}]}, b""),
    ("t.x", {"n": nested(MAX_DEPTH - 1, [0])}, b""),
    ("t.x", {"n": ENDLESS}, b""),
    ("t.x", {"n": "x" * MAX_ATTRIBUTES}, b""),
    ("t.x", [], b""),
    ("t.x", {}, "text"),
]


async def outcome_of(publisher, events, subscription):
    error = None
    try:
        await publisher.publish_many(events)
    except Error as refusal:
        error = repr(refusal)
    await publisher.flush()
    got = []
    with trio.move_on_after(1):
        async for event in subscription:
            got.append((event.subject, event.attributes, event.data))
    return error, got


@pytest.mark.parametrize("refused", [None, *REFUSED], ids=lambda each: ascii(each)[:30])
@on_swarm(2, mtu=16_384)
async def test_a_list_is_published_just_as_its_events_would_be_one_by_one(swarm, refused):
    (a, b), rng = swarm.peers, random.Random(shifted(1))
    events = [("t.x", {"n": n % 10}, b"plain") for n in range(300)]
    for odd in ODD:
        events.insert(rng.randrange(len(events)), odd)
    if refused:
        events.insert(250, refused)
    async with a.subscribe(">", where="n IS NULL OR n = 'red' OR n > 3") as subscription:
        error, got = await outcome_of(b, iter(events), subscription)
        assert bool(error) == bool(refused)
        assert len(got) > 100
        assert await outcome_of(b, events, subscription) == (error, got)


@on_swarm(1)
async def test_each_event_of_a_list_is_held_to_the_advertisement_and_to_the_rights(swarm):
    (host,), events = swarm.peers, [("t.x", {"n": n}, b"") for n in [*range(50), -1, 50]]
    limited = await swarm.client(host.invite(allow=["pub:t.x where n >= 0"]))
    async with host.subscribe("t.x") as subscription, host.advertise("t.x", "n >= 0") as out:
        for source, error in ((limited, Denied), (out, BadInput)):
            await source.publish_many(events[:10], wait="received")
            with pytest.raises(error):
                await source.publish_many(events[10:])
            assert await drain(subscription) == list(range(50))


@on_swarm(1)
async def test_no_call_in_the_middle_of_a_burst_escapes_a_cancellation(swarm):
    (host,), reader = swarm.peers, await swarm.client()
    async with reader.subscribe("t.x") as events, host.advertise("t.x") as out:
        for source in (host, out):
            await send(source, range(5))
            with trio.CancelScope() as scope:
                scope.cancel()
                await source.publish("t.x", {"n": -1})
        await host.flush()
        for n in [*range(5), *range(5)]:
            with trio.CancelScope() as scope:
                scope.cancel()
                await (events.receive() if n % 2 else anext(events))
            assert (await events.receive()).attributes == {"n": n}
        assert await drain(events) == []


@on_swarm(2)
async def test_a_mapping_that_is_filled_again_and_again_is_filtered_as_it_was_each_time(swarm):
    a, b = swarm.peers
    async with a.subscribe("t.x", where="n < 50") as events:
        attributes = {}
        for attributes["n"] in range(100):
            await b.publish("t.x", attributes)
        assert b.statistics().events_published == 100
        assert await drain(events) == list(range(50))


@on_swarm(2)
async def test_a_burst_shares_datagrams_and_its_end_needs_no_flush(swarm):
    a, b = swarm.peers
    async with a.subscribe("t.x") as events:
        await b.publish("t.x", {"n": -1}, wait="received")
        before = b.statistics().datagrams_sent
        await send(b, range(40))
        assert await take(events, 41) == list(range(-1, 40))
        assert b.statistics().datagrams_sent - before < 10


@on_swarm(2)
async def test_a_burst_is_delivered_though_its_advertisement_ends_in_an_error(swarm):
    a, b = swarm.peers
    async with a.subscribe("t.x") as events:
        with contextlib.suppress(KeyError):
            async with b.advertise("t.x") as out:
                await send(out, range(10))
                raise KeyError
        assert await take(events, 10) == list(range(10))


@pytest.mark.parametrize("batched", [False, True])
@on_swarm(1)
async def test_a_loop_that_only_publishes_lets_other_tasks_run(swarm, batched):
    (host,), seen = swarm.peers, []

    async def watch():
        while True:
            await trio.lowlevel.checkpoint()
            seen.append(host.statistics().events_published)

    await host.publish("t.x", wait="received")
    async with open_background() as nursery:
        nursery.start_soon(watch)
        if batched:
            await host.publish_many([("t.x", None, b"")] * 20_000)
        else:
            await send(host, range(20_000))
    assert len(set(seen)) >= 4


@on_swarm(1)
async def test_an_event_counts_as_delivered_though_its_reader_leaves_the_moment_it_has_it(swarm):
    (host,), reader = swarm.peers, await swarm.client()
    async with open_background() as nursery, reader.subscribe("t.x") as events:
        nursery.start_soon(send, host, [1])
        await events.receive()
    await host.flush()
    assert host.statistics().events_delivered == 1


@on_swarm(1, mtu=16_384)
async def test_attributes_that_fit_a_live_stream_but_not_a_mailbox_are_refused_at_once(swarm):
    with pytest.raises(TooLarge, match="attributes"):  # 100 takes one byte there, and two in CBOR
        await swarm.peers[0].publish("t.x", {"n": [100] * (MAX_ATTRIBUTES * 3 // 4)})


@on_swarm(2)
async def test_a_list_that_grows_while_it_is_published_loses_none(swarm):
    (a, b), batch = swarm.peers, [("t.x", {"n": [n]}, b"") for n in range(9)]

    class Growing(dict):
        def keys(self):
            batch.extend(("t.x", {"n": [n]}, b"") for n in range(len(batch), 20))
            return super().keys()

    batch[-1] = "t.x", types.MappingProxyType(Growing(n=[8])), b""
    async with a.subscribe("t.x") as events:
        await b.publish_many(batch)
        assert await drain(events) == [[n] for n in range(20)]


@on_swarm(1)
async def test_an_event_keeps_the_time_of_its_publish_though_the_program_then_blocks(swarm):
    """Or a subscription that was made meanwhile would be owed it."""
    (host,), clock = swarm.peers, trio.lowlevel.current_clock()
    await host.publish("t.x", wait="received")
    await send(host, range(5))
    clock._now += 1
    await trio.sleep(0.001)
    log = Internals(host).pubsub.publisher.log
    assert log.last_seq == 6
    assert not log.tail(after=0, since=trio.current_time() - 0.5)


def read(attributes, data=b""):
    charged = []
    message = pack([Published(1, "t.x", attributes, data)])
    return read_for_program(message, charged.append)[1], charged


@pytest.mark.parametrize("deepest", [0, [], {}, {b"": 0}])
@pytest.mark.parametrize("depth", range(35, 40))
def test_a_subscriber_takes_just_the_nesting_that_a_publisher_does(depth, deepest):
    attributes = {"n": nested(depth, deepest)}
    try:
        as_received(attributes)
    except BadInput:
        with pytest.raises(Malformed, match="nest"):
            read(attributes)
    else:
        assert read(attributes)[0] > depth


@pytest.mark.parametrize(
    "value",
    [msgpack.Ext(1, b""), datetime.datetime.fromtimestamp(0, datetime.UTC), [{1: 2}], {(-1,): 2}],
)
def test_a_batch_with_what_no_publisher_could_give_is_refused_even_behind_a_second_name(value):
    message = pack([Published(1, "t.x", {"first": value, "later": 0}, b"")])
    for each in (message, message.replace(b"later", b"first")):
        with pytest.raises(Malformed):
            read_batch(each, Batch, print)


def test_a_large_batch_costs_its_sender_by_its_values_and_is_bounded_before_it_is_read():
    assert read({"n": [0] * 100}) == (101, [])
    assert read({"s": "x" * 400_000}, bytes(1 << 20)) == (1, [10])
    assert read({"n": [0] * 100_000}) == (100_001, [100_010])
    charged = []
    with pytest.raises(TooLarge):
        read_batch(pack([[]] * MAX_ITEMS), Batch, charged.append)
    assert charged == [MAX_ITEMS]
