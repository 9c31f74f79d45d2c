"""Random filters, as text. They are built from a seeded `Random`, which is fast and nests well."""

import math
import random
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from http import HTTPStatus
from itertools import product
from types import MappingProxyType
from uuid import UUID

from hypothesis import strategies as st

from ringway.values import to_wire

randoms = st.integers(0, 2**64).map(random.Random)

COMPARISONS = ["=", "<>", "<", "<=", ">", ">=", "==", "!="]


def spell(value):
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return "NULL" if value is None else repr(value)


def combined(rng, simple, depth=3):
    """Conditions from `simple()`, under AND, OR and NOT, with and without parentheses."""
    if depth == 0 or rng.random() < 0.3:
        return simple()
    left, right = (combined(rng, simple, depth - 1) for _ in range(2))
    shape = rng.choice(["{} AND {}", "{} or {}", "({}) and ({})", "NOT {}", "not ({} OR {})"])
    return shape.format(left, right)


def restriction(rng, operand):
    """A comparison, range or list over what `operand()` gives, without its left side."""
    negation = rng.choice(["", "NOT "])
    return rng.choice(
        [
            f"{rng.choice(COMPARISONS)} {operand()}",
            f"{rng.choice(COMPARISONS)} {operand()}",
            f"{negation}BETWEEN {operand()} AND {operand()}",
            f"{negation}IN ({', '.join(operand() for _ in range(rng.randint(1, 3)))})",
            f"IS {negation}NULL",
        ]
    )


# The scene in which covering and matching are checked against evaluation. Each constant and a
# value from each gap around them is in VALUES: if any event tells two filters apart, one here does.
CONSTANTS = [[0, 1, 1.0, 2.5], ["", "a", "b"], [False, True]]
VALUES = [None, b"", -1, 0, 0.5, 1, 2, 2.5, 3, "", "A", "a", "aa", "b", "ba", "c", False, True]
EVENTS = [{"x": x, "y": y} for x, y in product(VALUES, repeat=2)]

PATTERNS = ["a", "a.b", "a.c", "a.*", "a.>", "*.b", "*.*", "a.b.>", "*", ">"]
SUBJECTS = ["a", "b", "a.b", "a.c", "b.b", "a.b.c"]

HARD_TESTS = [
    *("x", "FALSE", "NULL", "x < y", "x + 1 > 2", "y IN (x, 1, NULL)", "x BETWEEN 0 AND y"),
    *("x LIKE 'a_'", "x LIKE '%a'", "y LIKE 'b%a'", "x NOT LIKE 'a_%'"),
]


def simple_tests(rng, names=("x", "y")):
    """A maker of tests against constants. A name keeps mostly to one type, or few would overlap."""
    usual = {name: rng.choice(CONSTANTS) for name in names}

    def simple():
        name = rng.choice(names)
        constants = usual[name] if rng.random() < 0.9 else rng.choice(CONSTANTS)
        if "a" in constants and rng.random() < 0.3:
            pattern = rng.choice(["", "a", "%", "a%", "b%%"])
            return f"{name} {rng.choice(['', 'NOT '])}LIKE '{pattern}'"
        return f"{name} {restriction(rng, lambda: spell(rng.choice(constants)))}"

    return simple


def conjunctions(rng, names=("x", "y")):
    """A maker of the filters on which covering and overlap are exact."""
    simple = simple_tests(rng, names)
    return lambda: " AND ".join(simple() for _ in range(rng.randint(1, 3)))


def any_filters(rng, names=("x", "y")):
    """A maker of all sorts of filters. They draw on few tests, so that many are related."""
    simple = simple_tests(rng, names)
    tests = [simple() for _ in range(8)] + rng.sample(HARD_TESTS, 2)
    return lambda: combined(rng, lambda: rng.choice(tests), depth=rng.randint(0, 3))


NESTED_NAMES = ("x", "y", "x.k", "at.depth", "at.in.deep")


def nested_event(rng):
    """Attributes for NESTED_NAMES, with values of every sort, some where a map should be."""

    def value():
        return rng.choice(VALUES if rng.random() < 0.9 else [math.nan, math.inf, HTTPStatus.OK, []])

    def holder(**held):
        return rng.choice([held, held, held, MappingProxyType(held), value()])

    at = holder(depth=value(), **{"in": holder(deep=value())})
    attributes = {"x": rng.choice([value(), value(), holder(k=value())]), "y": value(), "at": at}
    return {name: held for name, held in attributes.items() if held is not None}


# A second scene, for Decimals, times and lists. Its constants lie at, and just beside, its values.
NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)
TYPED_CONSTANTS = [
    ["0", "0.1", "1", "19.99", "1.0000000000000002", "9007199254740993", "1e23", "-1e300", "90"],
    ["0.1", "1", "0.10000000000000001", "1.00000000000000000001", "-0.10000000000000001"],
    [
        *("'2026-01-02'", "'2026-01-02T12:00:00Z'", "'2026-01-02T13:00+01:00'", "'soon'"),
        *("DATE '2026-01-02'", "TIMESTAMP '2026-01-02 12:00'", "TIMESTAMP '1970-01-01'"),
        "TIMESTAMP '2026-01-02T12:00:00.000001Z'",
    ],
    ["'PT90S'", "'P1D'", "90", "0.1", f"'{UUID(int=7)}'"],
]
DIGITS = [
    *("0", "0.1", "0.10000000000000001", "0.099999999999999999999", "-0.1", "1.0", "19.990"),
    *("1.00000000000000000001", "1.0000000000000002", "9007199254740992.5", "9007199254740993"),
    *("1e23", "-1e300", "1e400", "-1e400", "1e-400", "Infinity", "-Infinity", "NaN"),
]
TIMES = [
    *(NOON + timedelta(microseconds=step) for step in (-1, 0, 1, 2)),
    *(NOON.astimezone(timezone(timedelta(hours=hours))) for hours in (-13, 1)),
    *(NOON.replace(tzinfo=None), NOON.date(), date(1970, 1, 1), datetime.min, datetime.max),
]
TYPED_VALUES = [
    *map(Decimal, DIGITS),
    *map(float, DIGITS),
    *TIMES,
    *(time.isoformat() for time in TIMES),
    *(timedelta(seconds=seconds) for seconds in (0.1, 90, 86_400)),
    *(Decimal("sNaN"), UUID(int=7), "soon", "PT90S", None, True, 0, 1, 90, 2**53, 2**53 + 1),
]
TYPED_NAMES = ("x", "x", "y", "at[0]", "at[1].k")


def typed_filters(rng, names=TYPED_NAMES):
    """A maker of filters on the second scene."""
    usual = rng.choice(TYPED_CONSTANTS)

    def simple():
        constants = usual if rng.random() < 0.9 else rng.choice(TYPED_CONSTANTS)
        return f"{rng.choice(names)} {restriction(rng, lambda: rng.choice(constants))}"

    tests = [simple() for _ in range(8)]
    return lambda: combined(rng, lambda: rng.choice(tests), depth=rng.randint(0, 2))


def typed_event(rng):
    """As a publisher's filters see it, or as a subscriber's do."""
    x, y, first, second = rng.choices(TYPED_VALUES, k=4)
    at = rng.choice([[first, {"k": second}], [first, {"k": second}], [first], {"0": first}, first])
    attributes = {"x": x, "y": y, "at": at}
    return rng.choice([attributes, to_wire(attributes, "them", 100)])
