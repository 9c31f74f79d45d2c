"""One type system, through every service that carries a program's values."""

import dataclasses
import enum
import math
import subprocess
import sys
from collections import OrderedDict, namedtuple
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgspec
import numpy as np
import pydantic
import pytest

from ringway import BadInput, Conflict, RemoteError
from ringway.values import MAX_DEPTH
from tests.peers.pubsub.scenarios import on_swarm, relays, subscribed

AT = datetime(2026, 1, 2, 3, 4, 5, 6, tzinfo=timezone(timedelta(hours=-3, minutes=-30)))


class Size(enum.Enum):
    LARGE = "large"


@dataclasses.dataclass
class Line:
    price: Decimal
    size: Size = Size.LARGE


@dataclasses.dataclass
class Order:
    at: datetime
    lines: list[Line]


class Struct(msgspec.Struct, rename="camel"):
    order_id: UUID
    tags: frozenset[str]


class Model(pydantic.BaseModel):
    at: datetime
    size: Size
    link: pydantic.HttpUrl = pydantic.Field(alias="url")
    count: int = pydantic.Field(0, serialization_alias="n")
    raw: bytes = b""


@attrs.define
class Private:
    _id: int = 0


@dataclasses.dataclass(eq=False)
class Loose:
    numbers: set[int]
    ratio: float | None = dataclasses.field(default=None, compare=False)


class Hidden(pydantic.BaseModel):
    note: str = pydantic.Field("", exclude=True)


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


class Money(Decimal):
    pass


def nested(depth, value):
    return [nested(depth - 1, value)] if depth else value


ORDER = Order(AT, [Line(Decimal("19.990"))])
OBJECTS = [
    ORDER,
    Struct(UUID(int=5), frozenset("ab")),
    Model(at=AT, size=Size.LARGE, url="https://example.org/a", count=5, raw=b"abcd"),
    Private(7),
]
AS_THEMSELVES = [
    *(AT, AT.replace(tzinfo=None), datetime.min.replace(tzinfo=UTC), AT.date()),
    *(timedelta.min, timedelta.max, timedelta(microseconds=-1), UUID(int=2**128 - 1)),
    *map(Decimal, ["19.990", "-0", "1E+400", "NaN", "-Infinity", "1" * 255]),
    {"at": [AT, {b"key": Decimal(1)}]},
    nested(MAX_DEPTH - 2, AT),
]
AS_PLAIN = [
    (Size.LARGE, "large"),
    (Money("1.50"), Decimal("1.50")),
    (time(3, 4), "03:04:00"),
    ({7}, [7]),
    (namedtuple("Pair", "a b")(1, AT), [1, AT]),
    (OrderedDict(a=Size.LARGE), {"a": "large"}),
    ({Size.LARGE: 1, AT.date(): 2}, {"large": 1, "2026-01-02": 2}),
    (ORDER, {"at": AT, "lines": [{"price": Decimal("19.990"), "size": "large"}]}),
    (
        datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
        datetime(2026, 10, 25, 2, 30, tzinfo=timezone(timedelta(hours=1))),
    ),
    *((kind(1.5), 1.5) for kind in (np.float16, np.float32, np.float64, np.longdouble)),
    *((kind(7), 7) for kind in (np.int8, np.int64, np.uint64)),
    *((np.bool_(True), True), (np.str_("a"), "a"), (np.bytes_(b"a"), b"a")),
    (np.datetime64("2026-01-02T03:04:05.000006007"), AT.replace(tzinfo=None)),
    (np.datetime64("2026-01-02"), date(2026, 1, 2)),
    (np.datetime64("NaT", "ns"), None),
    (np.timedelta64(1500, "ns"), timedelta(microseconds=1)),
    (Line(np.int64(3)), {"price": 3, "size": "large"}),
]
CASES = [*((value, value) for value in AS_THEMSELVES), *AS_PLAIN]


@on_swarm(3)
async def test_values_arrive_alike_live_retained_from_a_mailbox_and_in_calls(swarm):
    a, b = await swarm.client(), await swarm.client()
    await a.create_mailbox("box", "v")
    async with (
        a.subscribe("v") as events,
        a.mailbox("box") as letters,
        a.serve("repr", lambda request: [repr(request), request]),
    ):
        for sent, received in CASES:
            await b.publish("v", {"x": sent}, retain=True)
            for event in await events.receive(), await letters.receive(), *await a.retained("v"):
                assert repr(event.attributes["x"]) == repr(received)
            assert repr(await b.call("repr", sent)) == repr([repr(received), received])


@on_swarm(8, fan_out=2)
async def test_values_keep_their_types_through_relays_and_in_batches(swarm):
    publisher, *readers = swarm.peers
    async with subscribed(readers) as subscriptions:
        await publisher.publish_many([("t.x", {"x": sent}, b"") for sent, _ in CASES])
        for events in subscriptions:
            got = [(await events.receive()).attributes["x"] for _ in CASES]
            assert repr(got) == repr([received for _, received in CASES])
        assert relays(swarm)


@on_swarm(3)
async def test_every_filter_on_the_way_compares_decimals_and_times(swarm):
    where = "lines[0].price > 10 AND at >= TIMESTAMP '2026-01-02T06:34:05Z'"
    a, b = await swarm.client(), await swarm.client()
    await a.create_mailbox("box", "*", where)
    cheap, early = Order(AT, [Line(Decimal("9.5"))]), Order(AT.replace(tzinfo=UTC), ORDER.lines)
    async with a.subscribe("*", where) as events, a.mailbox("box") as letters:
        for subject, order in {"cheap": cheap, "early": early, "right": ORDER}.items():
            await b.publish(subject, order, retain=True)
        for event in await events.receive(), await letters.receive(), *await a.retained("*", where):
            assert event.decode(Order) == ORDER


@on_swarm(1)
async def test_an_object_is_the_whole_of_the_attributes_and_is_decoded_again(swarm):
    (peer,) = swarm.peers
    async with peer.subscribe("v") as events:
        for value in OBJECTS:
            await peer.publish("v", value)
            assert (await events.receive()).decode(type(value)) == value
        await peer.publish("v", {"at": AT.isoformat(), "lines": [{"price": 19.99}]})
        assert (await events.receive()).decode(Order) == ORDER
        await peer.publish("v", {"at": AT, "size": "huge", "lines": [{"price": None}]})
        event = await events.receive()
    for kind, field in (Order, r"lines\[0\]\.price"), (Struct, "orderId"), (Model, "size"):
        with pytest.raises(BadInput, match=rf"(?s)event on v .*{kind.__name__}.*{field}"):
            event.decode(kind)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ({"a": [0, {"b": 1j}]}, r"a\[1\]\.b in .* its type is complex"),
        ({"a": np.zeros(2)}, r"a in .* numpy\.ndarray"),
        ({"a": np.complex64(1)}, r"a in .* numpy\.complex64"),
        ({"a": np.datetime64("20000-01-01")}, r"a in .* numpy\.datetime64"),
        (Order(AT, [Line(print)]), r"lines\[0\]\.price in .* builtin_function"),
        (Login(password="x"), r"password in .*SecretStr"),
        ({"big": 2**64}, "big in .* as a Decimal"),
        ({"text": "\ud800"}, "text in .* Unicode"),
        ({"long": Decimal("1" * 256)}, "long in .* 255"),
        ({"vast": Decimal("1e10000")}, "vast in .* exponent"),
        ({"map": {(1, 2): 0}}, "map in .* not tuple"),
        ({"map": {1.5: 0}}, "map in .* not float"),
        ({"map": {Size.LARGE: 0, "large": 1}}, "map in .* both 'large'"),
        ({"deep": nested(MAX_DEPTH - 1, AT)}, "deep.* nest"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
@on_swarm(1)
async def test_a_refusal_names_the_part_and_its_type(swarm, value, words):
    (peer,) = swarm.peers
    with pytest.raises(BadInput, match=words):
        await peer.publish("v", value)
    with pytest.raises(BadInput, match=words):
        await peer.call("give", value)
    async with peer.serve("give", lambda _: value):
        with pytest.raises(RemoteError, match=words):
            await peer.call("give")


def test_neither_numpy_nor_pydantic_is_imported():
    program = (
        "import sys, ringway.sync; sys.exit('numpy' in sys.modules or 'pydantic' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@on_swarm(3)
async def test_a_typed_bucket_gives_what_was_put_to_every_kind_of_read(swarm):
    peer = await swarm.client()
    for value in [*OBJECTS, "text", [Line(Decimal(1))], {1: b"\xff"}]:
        kind = {list: list[Line], dict: dict[int, bytes]}.get(type(value), type(value))
        bucket = peer.session().bucket(kind.__name__.lower(), type=kind)
        async with bucket.watch() as changes:
            await bucket.put("k", value)
            for entry in await bucket.get("k"), await changes.receive(), *await bucket.list():
                assert entry.value == value
            await bucket.delete("k")
            assert (await changes.receive()).deleted


@on_swarm(1)
async def test_a_typed_bucket_shares_json_with_plain_readers_and_writers(swarm):
    (peer,) = swarm.peers
    typed, plain = peer.bucket("b", type=Line), peer.bucket("b")
    await typed.put("k", Line(Decimal("1.10")))
    assert (await plain.get("k")).value == b'{"price":"1.10","size":"large"}'
    await plain.put("k", b'{"price": 0.10000000000000000001}')
    assert (await typed.get("k")).value == Line(Decimal("0.10000000000000000001"))
    await plain.put("k", b'{"price": true}')
    with pytest.raises(BadInput, match=r"key 'k' in b holds no .*Line.*price"):
        await typed.get("k")


@pytest.mark.parametrize(
    ("kind", "value", "words"),
    [
        (Line, ORDER, "missing required field `price`"),
        (Line, Line(1j), "price in the value .* complex"),
        (Line, {"price": 1, "colour": "red"}, "colour is 'red', and would be lost"),
        (dict[str, Any], {"at": [AT]}, r"at\[0\] is datetime.* would read back as '2026"),
        (float | None, math.inf, "is inf, and would read back as None"),
        (Loose, Loose(set(), math.nan), "ratio is nan"),
        (Hidden, Hidden(note="x"), "note is 'x'"),
        (Login, Login(password="x"), "password is"),
        (bytes, ORDER, "type="),
    ],
)
@on_swarm(1)
async def test_a_value_that_would_not_read_back_is_not_stored(swarm, kind, value, words):
    bucket = swarm.peers[0].bucket("b", type=kind)
    with pytest.raises(BadInput, match=words):
        await bucket.put("k", value)
    assert await bucket.get("k") is None


@on_swarm(1)
async def test_conflicts_and_merges_are_of_the_buckets_type(swarm):
    (peer,) = swarm.peers
    for number in 10, 9:
        await peer.bucket("b", type=int).put("k", number, replacing=None)
    with pytest.raises(Conflict) as conflict:
        _ = (await peer.bucket("b", type=int).get("k")).value
    assert sorted(conflict.value.values) == [9, 10]
    assert (await peer.bucket("b", type=int, merge=max).get("k")).value == 10


@on_swarm(1)
async def test_a_value_that_is_the_same_though_not_equal_is_stored(swarm):
    repeated_hour = datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    for value in Loose({8, 16, 0, 24, 32}), Order(repeated_hour, []), Line(Decimal("sNaN")):
        bucket = swarm.peers[0].bucket("b", type=type(value))
        await bucket.put("k", value)
        assert type((await bucket.get("k")).value) is type(value)
