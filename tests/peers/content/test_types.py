"""Decimals, times, durations, UUIDs and lists in filters."""

import decimal
import math
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from itertools import permutations
from uuid import UUID

import pytest
from hypothesis import given, settings

from ringway.content import Cover, Filter, Index, Selector

from .strategies import TYPED_CONSTANTS, TYPED_VALUES, randoms, typed_event, typed_filters

AT = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
IN_CAIRO = AT.astimezone(timezone(timedelta(hours=2)))
HALF = timedelta(seconds=0.5)


def truth(where, **attributes):
    return Filter.parse(where).condition(attributes)


@pytest.mark.parametrize(
    ("where", "x", "expected"),
    [
        ("x > 10", Decimal("9.50"), False),
        ("x > 10", Decimal("100.00"), True),
        ("x = 19.99", Decimal("19.990"), True),
        ("x > 19.99", Decimal("19.99"), False),
        ("x >= 0.1", Decimal("0.1"), True),
        ("x IN (0.1, 7)", Decimal("0.10"), True),
        ("x = 0.1", Decimal.from_float(0.1), False),
        ("x > 1", Decimal("1.000000000000000001"), True),
        ("x = 1.000000000000000001", Decimal("1.000000000000000001"), True),
        ("x = -1.000000000000000001", Decimal(-1), False),
        ("x = 3.14159265358979323846", math.pi, True),
        ("x = 1e23", Decimal("1e23"), True),
        ("x = 1e23", 1e23, True),
        ("x * 3 = 59.97", Decimal("19.99"), True),
        ("x * 1.1 = 1.21", Decimal("1.1"), True),
        ("x / 0 IS NULL", Decimal(1), True),
        ("x * x > 1", Decimal("1e999999999"), True),
        ("x IS NULL", Decimal("sNaN"), True),
        ("x = '1'", Decimal(1), None),
        ("x >= '2026-01-02T03:04:05Z'", AT + HALF, True),
        ("x >= '2026-01-02T03:04:05Z'", IN_CAIRO - HALF, False),
        ("x IN ('2026-01-02 03:04:05z', 'never')", IN_CAIRO, True),
        ("x NOT IN ('2026-01-03', 'never')", AT, None),
        ("x = '2026-01-02T03:04:05'", AT, True),
        ("x = '20260102T050405+0200'", AT.replace(tzinfo=None), True),
        ("x > '2026-01-01T24:00'", AT, None),
        ("x = '2026-01-02'", date(2026, 1, 2), True),
        ("x < TIMESTAMP '2026-01-02T00:00:01Z'", date(2026, 1, 2), True),
        ("x = timestamp '2026-01-02T03:04:05Z'", IN_CAIRO.isoformat(), True),
        ("x = '2026-01-02T03:04:05Z'", IN_CAIRO.isoformat(), False),
        ("x BETWEEN DATE '2026-01-02' AND DATE '2026-01-03'", "2026-01-02 08:00", True),
        ("NOT x > DATE '2026-01-02'", "soon", None),
        ("x > DATE '1970-01-01'", 5, None),
        ("x > 5", AT, None),
        ("x < DATE '0001-01-01'", datetime.min.replace(tzinfo=IN_CAIRO.tzinfo), True),
        ("x > 60", timedelta(minutes=1, microseconds=1), True),
        ("x = 'PT1M30S'", timedelta(seconds=90), True),
        ("x > 'PT1H'", timedelta(days=1), True),
        ("x = '00000000-0000-0000-0000-00000000000a'", UUID(int=10), True),
        ("x[2] > 5", [0, 0, 6], True),
        ("x[3] IS NULL", [0, 0, 6], True),
        ("x[1][0].k = 1", [0, [{"k": 1}]], True),
        ("x[0] = 'a'", "abc", None),
        ("x[0] = 1", {"0": 1}, None),
        ("x.[0] = 1", {"0": 1}, True),
        ("x LIKE '100%%' ESCAPE '%'", "100%", True),
        ("x LIKE '%0%% of%' ESCAPE '%'", "50% off", True),
        ("x LIKE '%0%% of%' ESCAPE '%'", "500 off", False),
        ("x LIKE 'a_c' ESCAPE '_'", "abc", True),
        ("x LIKE 'a%__' ESCAPE '%'", "a_b", True),
        ("x LIKE '%a__b' ESCAPE '_'", "-a_b", True),
        ("x LIKE '%a__b' ESCAPE '_'", "-axb", False),
    ],
    ids=str,
)
def test_a_value_compares_as_what_it_is(where, x, expected):
    assert truth(where, x=x) is expected


def test_two_attributes_of_different_types_compare():
    assert truth("a = b", a=Decimal("19.99"), b=19.99)
    assert truth("a = b", a=AT, b=IN_CAIRO.isoformat())


def test_the_words_for_times_and_positions_are_still_names():
    assert truth("timestamp > 5 AND date = 'x' AND[2020] = 1", timestamp=6, date="x", **{"2020": 1})


def test_a_programs_decimal_context_decides_nothing():
    with decimal.localcontext(prec=2, traps=list(decimal.getcontext().traps)):
        assert truth("x * 1.01 = 1246.845 AND x > 1234.4 AND x < 1e30", x=Decimal("1234.5"))


@pytest.mark.parametrize("constants", TYPED_CONSTANTS)
def test_a_list_means_each_of_its_constants(constants):
    for chosen in (constants, constants[:2], constants[-2:]):
        listed = Filter.parse(f"x IN ({', '.join(chosen)})")
        spelt_out = Filter.parse(" OR ".join(f"x = {each}" for each in chosen))
        for x in TYPED_VALUES:
            assert listed.condition({"x": x}) is spelt_out.condition({"x": x}), (chosen, x)


@settings(max_examples=50)
@given(randoms)
def test_covering_and_overlap_agree_with_evaluation(rng):
    events, where = [typed_event(rng) for _ in range(200)], typed_filters(rng)
    filters = [Filter.parse(where()) for _ in range(8)]
    matched = {f: {n for n, event in enumerate(events) if f.matches(event)} for f in filters}
    for ours, theirs in permutations(matched, 2):
        assert matched[ours] >= matched[theirs] or not ours.covers(theirs), (ours, theirs)
        assert ours.may_overlap(theirs) or not matched[ours] & matched[theirs], (ours, theirs)


@settings(max_examples=40)
@given(randoms)
def test_the_index_and_a_cover_agree_with_evaluation(rng):
    # Few filters on top-level names go through the grid, and many through the trie.
    names, count = rng.choice([(("x", "y"), 4), (("x", "y"), 30), (("x", "at[0]", "at[1].k"), 30)])
    where, index, cover = typed_filters(rng, names), Index(), Cover()
    selectors = [Selector.parse("s", where()) for _ in range(count)]
    for number, selector in enumerate(selectors):
        index.add(selector, number)
        cover.add(selector)
    events = [typed_event(rng) for _ in range(100)]
    expected = {
        number: found
        for number, selector in enumerate(selectors)
        if (found := [at for at, event in enumerate(events) if selector.matches("s", event)])
    }
    found = index.match_all(["s"] * len(events), events)
    assert {number: list(places) for number, places in found.items()} == expected
    covered = {at for at, event in enumerate(events) if any(s.matches("s", event) for s in cover)}
    assert covered == set().union(*expected.values())
