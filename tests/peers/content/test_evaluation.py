import json
from collections import UserDict
from enum import IntEnum, StrEnum
from itertools import product
from math import inf, nan
from types import MappingProxyType

import pytest

from ringway.content import Filter

TRUE, FALSE, UNKNOWN = True, False, None


class Level(IntEnum):
    HIGH = 3


class Colour(StrEnum):
    RED = "red"


class Reading(float):
    pass


class Touchy:
    def refuse(self, *_):
        raise RuntimeError

    __eq__ = __ne__ = __lt__ = __gt__ = __hash__ = __bool__ = __add__ = get = refuse


class TouchyMap(Touchy, UserDict):
    pass


def truth(text, **attributes):
    if Filter.parse(text).matches(attributes):
        return TRUE
    return FALSE if Filter.parse(f"NOT ({text})").matches(attributes) else UNKNOWN


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("mag >= 4.5", 85),
        ("place LIKE '%Alaska' AND at.depth > 100", 28),
        ("type IN ('explosion', 'quarry blast')", 28),
        ("NOT felt < 10", 27),
    ],
)
def test_a_week_of_earthquakes_gives_the_known_answers(public_data, text, count):
    lines = (public_data / "earthquakes.jsonl").read_text(encoding="utf-8").splitlines()
    assert sum(map(Filter.parse(text).matches, map(json.loads, lines))) == count


def test_unknown_lies_between_false_and_true():
    order = [FALSE, UNKNOWN, TRUE]
    for a, b in product(order, repeat=2):
        assert truth("a AND b", a=a, b=b) is min(a, b, key=order.index)
        assert truth("a OR b", a=a, b=b) is max(a, b, key=order.index)


@pytest.mark.parametrize(
    ("text", "x", "expected"),
    [
        ("missing IS NULL", 1, TRUE),
        ("X = 1", 1, UNKNOWN),
        ("x = 'a'", "A", FALSE),
        ("x = 1", 1.0, TRUE),
        ("x = 9007199254740993", 9007199254740992.0, FALSE),
        ("x = 1", True, UNKNOWN),
        ("x = TRUE", 1, UNKNOWN),
        ("x + 1 = 2", True, UNKNOWN),
        ("x > FALSE", True, TRUE),
        ("x", 1, UNKNOWN),
        ("x <> 1", "1", UNKNOWN),
        ("x <> 1", nan, UNKNOWN),
        ("x IS NULL", nan, TRUE),
        ("x > 1e308", inf, TRUE),
        ("x - x IS NULL", inf, TRUE),
        ("x / 2 = 3.5", 7, TRUE),
        ("1 / x > 0", 0, UNKNOWN),
        ("1 / x > 0", -0.0, UNKNOWN),
        ("x = 1 / 0", 1, UNKNOWN),
        ("x < 1e308 * 10", 1e308, TRUE),
        ("x + 1 > x", 2**256, TRUE),
        ("x * x > 0", 2**256, UNKNOWN),
        ("x > 0.5", 2**1024, TRUE),
        ("x + 'b' = 'ab'", "a", UNKNOWN),
        ("x * 2 = 'aa'", "a", UNKNOWN),
        ("x IN (1, 'a')", 1.0, TRUE),
        ("x IN (1, 'a')", 2, UNKNOWN),
        ("x IN (1, NULL)", 2, UNKNOWN),
        ("x IN (1, 2)", True, UNKNOWN),
        ('"a" IN (x, y)', "a", TRUE),
        ("x BETWEEN 1 AND 'a'", 0, FALSE),
        ("x BETWEEN 1 AND 'a'", 2, UNKNOWN),
        ("x LIKE '1'", 1, UNKNOWN),
        ("x LIKE 'a_%_b'", "a\n\nb", TRUE),
        ("x LIKE '%'", b"a", UNKNOWN),
        ("x = x", b"a", UNKNOWN),
        ("x IS NULL", [], FALSE),
        ("x.a.b = 1", {"a": {"b": 1}}, TRUE),
        ("x.a = 1", MappingProxyType({"a": 1}), TRUE),
        ("x.real IS NULL", 1, TRUE),
        ("(x > 1) = FALSE", 0, TRUE),
        ("x = 3", Level.HIGH, TRUE),
        ("x IN ('red')", Colour.RED, TRUE),
        ("x < 2", Reading(1.5), TRUE),
        ("x IS NULL", Reading(nan), TRUE),
        ("NULL", 1, UNKNOWN),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_each_kind_of_value_behaves_as_documented(text, x, expected):
    assert truth(text, x=x) is expected


def test_matching_never_raises_whatever_the_attributes_hold():
    held = [None, True, 0, -1.5, 10**100_000, 2**511, 1e308, 5e-324, nan, inf, "a", b"a", [1]]
    held += [{"b": {}}, {1: 2}, object(), Touchy(), TouchyMap()]
    texts = ["a", "a = 1", "a < b", "a.b.c = 'x'", "a IN (1, 'x', b)", "a BETWEEN b AND 2"]
    texts += ["a LIKE '_%'", "a IS NULL", "a * b * a > -b", "a / b + 0.5 - a > 0"]
    for check, a, b in product(map(Filter.parse, texts), held, held):
        assert type(check.matches({"a": a, "b": b})) is bool


def test_like_does_not_backtrack():
    assert not Filter.parse(f"x LIKE '{'%a_' * 300}%b%'").matches({"x": "a" * 100_000})
