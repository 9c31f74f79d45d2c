import enum
import math
from types import MappingProxyType

import pytest

from ringway import BadInput, BadSubject, TooLarge
from ringway.pubsub.events import MAX_ATTRIBUTES, MAX_DATA

from .scenarios import drain, expect, on_swarm, send


class Level(enum.IntEnum):
    HIGH = 3


class Celsius(float):
    pass


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def around(*limits):
    return [limit + step for limit in limits for step in (-64, -16, -1, 0, 1)]


@on_swarm(2, mtu=16_384)
async def test_data_arrives_at_every_size_around_every_limit(swarm):
    a, b = swarm.peers
    sizes = [0, 1, *around(1200, 1452, 48 << 10, 64 << 10, 128 << 10, 1 << 20), 2 << 20, 4 << 20]
    async with a.subscribe("t.x") as events:
        for size in sizes:
            await b.publish("t.x", data=b"x" * size)
        assert [(await events.receive()).data for _ in sizes] == [b"x" * size for size in sizes]


@on_swarm(2, mtu=16_384)
async def test_the_largest_event_arrives_between_small_ones(swarm):
    a, b = swarm.peers
    attributes = {"n": 1, "text": "x" * (MAX_ATTRIBUTES - 64)}
    async with a.subscribe("t.x") as events:
        await send(b, [0])
        await b.publish("t.x", attributes, bytes(MAX_DATA))
        await send(b, [2])
        _, large, last = [await events.receive() for _ in range(3)]
    assert (large.attributes, len(large.data), last.seq) == (attributes, MAX_DATA, 3)


@on_swarm(1)
async def test_an_event_past_a_limit_is_refused_and_takes_no_seq(swarm):
    (peer,) = swarm.peers
    async with peer.subscribe("t.x") as events:
        with pytest.raises(TooLarge, match="data"):
            await peer.publish("t.x", data=bytes(MAX_DATA + 1))
        with pytest.raises(TooLarge, match="attributes"):
            await peer.publish("t.x", {"text": "x" * MAX_ATTRIBUTES})
        await peer.publish("t.x")
        assert (await events.receive()).seq == 1


@on_swarm(2)
async def test_odd_attributes_arrive_as_they_were(swarm):
    a, b = swarm.peers
    values = [2**64 - 1, -(2**63), math.inf, 5e-324, "", "\0é🌋", b"\xff", None, True, {}, []]
    values.append(nested(37))
    async with a.subscribe("t.x") as events:
        for value in values:
            await b.publish("t.x", {"": value})
            assert repr((await events.receive()).attributes) == repr({"": value})


@pytest.mark.parametrize(
    ("attributes", "where", "received"),
    [
        ({"v": Level.HIGH}, "v = 3", {"v": 3}),
        ({"v": Celsius(3)}, "v = 3", {"v": 3.0}),
        ({"v": (1, 2)}, "v IS NOT NULL", {"v": [1, 2]}),
        ({"v": bytearray(b"a")}, "v IS NOT NULL", {"v": b"a"}),
        ({"v": [memoryview(b"a")]}, "v IS NOT NULL", {"v": [b"a"]}),
        ({"v": math.nan}, "v IS NULL", {"v": math.nan}),
        (MappingProxyType({"v": 1}), "v = 1", {"v": 1}),
        (None, "v IS NULL", {}),
    ],
)
@on_swarm(1)
async def test_filters_see_attributes_as_the_subscriber_does(swarm, attributes, where, received):
    (peer,) = swarm.peers
    async with peer.subscribe("t.x", where) as events:
        await peer.publish("t.x", attributes)
        assert repr((await events.receive()).attributes) == repr(received)


@on_swarm(1)
async def test_what_cannot_travel_is_refused_and_harms_no_stream(swarm):
    (peer,) = swarm.peers
    cycle = []
    cycle.append(cycle)
    values = [2**64, -(2**64) - 1, object(), "\ud800", ["\ud800"], {1: 1}, nested(38), cycle]
    async with peer.subscribe("t.x") as events:
        for attributes in [*({"v": value} for value in values), {1: 1}, [("v", 1)], "v"]:
            with pytest.raises(BadInput, match="attribute"):
                await peer.publish("t.x", attributes)
        for data in "text", 3, None:
            with pytest.raises(BadInput, match="data is bytes"):
                await peer.publish("t.x", data=data)
        await send(peer, [0])
        assert await drain(events) == [0]


@on_swarm(2)
async def test_changing_an_event_after_publishing_it_changes_nothing(swarm):
    a, b = swarm.peers
    attributes, data = {"n": 1}, bytearray(b"before")
    async with a.subscribe("t.x") as events:
        await b.publish("t.x", attributes, memoryview(data))
        attributes["n"], data[:] = 2, b"after!"
        event = await events.receive()
    assert (event.attributes, event.data) == ({"n": 1}, b"before")


@pytest.mark.parametrize(
    "subject", ["x" * 256, "x" * 254 + ".y", "x." + "y" * 254, ".".join("x" * 32), "🌋" * 256]
)
@on_swarm(1)
async def test_subjects_at_the_length_limit_are_delivered(swarm, subject):
    (peer,) = swarm.peers
    async with peer.subscribe(subject) as exact, peer.subscribe(">") as everything:
        await send(peer, [1], subject)
        await expect(exact, [1])
        await expect(everything, [1])


@on_swarm(1)
async def test_a_wrong_subject_is_refused(swarm):
    for subject in "", "x" * 257, "t.*", "t..x", "t x", None:
        with pytest.raises(BadSubject):
            await swarm.peers[0].publish(subject)


@on_swarm(3)
async def test_the_longest_filter_travels(swarm):
    a, b, _ = swarm.peers
    where = "n = 1 OR s = '".ljust(32_767, "🌋") + "'"
    async with b.advertise("t.x", where) as out, a.subscribe("t.x", where) as events:
        await send(out, [1])
        await expect(events, [1])
