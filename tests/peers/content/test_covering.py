from itertools import pairwise, permutations, product

import pytest
from hypothesis import given, settings

from ringway.content import Selector

from .strategies import EVENTS, NESTED_NAMES, any_filters, conjunctions, nested_event, randoms


def covers(ours, theirs):
    return Selector.parse("s", ours).covers(Selector.parse("s", theirs))


def may_overlap(ours, theirs):
    return Selector.parse("s", ours).may_overlap(Selector.parse("s", theirs))


def matched_by_each(new_filter, events):
    """Eight filters, and so 56 pairs, each with the events that it matches."""
    filters = [Selector.parse("s", new_filter()).filter for _ in range(8)]
    return {f.text: {n for n, event in enumerate(events) if f.matches(event)} for f in filters}


@settings(max_examples=60)
@given(randoms)
def test_covering_and_overlap_are_never_wrong(rng):
    names = rng.choice([("x", "y"), NESTED_NAMES])
    events = EVENTS if len(names) == 2 else [nested_event(rng) for _ in range(150)]
    matched = matched_by_each(any_filters(rng, names), events)
    for ours, theirs in permutations(matched, 2):
        assert matched[ours] >= matched[theirs] or not covers(ours, theirs), (ours, theirs)
        assert may_overlap(ours, theirs) or not matched[ours] & matched[theirs], (ours, theirs)
    for ours, theirs in pairwise(matched):
        assert covers(ours, f"({ours}) AND ({theirs})"), (ours, theirs)


@settings(max_examples=60)
@given(randoms)
def test_covering_and_overlap_are_never_unsure_on_conjunctions(rng):
    matched = matched_by_each(conjunctions(rng), EVENTS)
    for ours, theirs in product(matched, repeat=2):
        assert covers(ours, theirs) == (matched[ours] >= matched[theirs]), (ours, theirs)
        assert may_overlap(ours, theirs) == bool(matched[ours] & matched[theirs]), (ours, theirs)


@pytest.mark.parametrize(
    ("wider", "narrower"),
    [
        (None, "x IS NOT NULL"),
        ("x >= 1", "x > 1"),
        ("x > 1", "x >= 1.0000000000000002"),  # Decimals lie between
        ("x > DATE '2026-01-01'", "x > TIMESTAMP '2026-01-01T00:30-01:00'"),
        ("x IS NOT NULL", "x > DATE '2026-01-01'"),
        ("at[2] > 1", "at[2] > 2 AND at[0] = 1"),
        ("x IN (1, 2, 3)", "x = 1 OR x = 3.0"),
        ("x <> 1", "x NOT IN (1, 2)"),
        ("x LIKE 'a%'", "x LIKE 'ab%'"),
        ("x LIKE 'a%'", "x LIKE 'a_c%d'"),
        ("x LIKE 'a%'", "x IN ('a', 'ab')"),
        ("x LIKE 'a%'", "x LIKE 'a!%' ESCAPE '!'"),
        ("x NOT LIKE 'ab%'", "x NOT LIKE 'a%'"),
        ("x = 1 OR y > 2", "y > 3"),
        ("x = 1 OR y > 2", "z = 0 AND (y = 5 OR x = 1)"),
        ("NOT (x < 1 AND y < 1)", "x > 2"),
        ("a + b > c AND x > 1", "x > 2 AND a+b > c"),
        ("x LIKE '%z' OR y = 1", "x LIKE '%z' AND y = 2"),
        ("at IS NOT NULL", "at.depth > 1"),
        ("at.depth IS NULL", "at = 1"),
    ],
)
def test_a_wider_filter_covers_a_narrower_one_and_not_the_reverse(wider, narrower):
    assert covers(wider, narrower)
    assert not covers(narrower, wider)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (None, "x IS NULL OR x IS NOT NULL"),
        ("x > TIMESTAMP '2026-01-02'", "x >= TIMESTAMP '2026-01-02T01:00:00.000001+01:00'"),
        ("x LIKE 'a%'", "x >= 'a' AND x < 'b'"),
        ("x", "x > FALSE"),
        ("a * b > 1", "a*b>1"),
    ],
)
def test_two_ways_to_say_one_thing_cover_each_other(one, other):
    assert covers(one, other)
    assert covers(other, one)


def test_the_pattern_must_cover_too_unless_nothing_can_match():
    selector = Selector.parse("a.*")
    assert selector.covers(Selector.parse("a.b", "x = 1"))
    assert not selector.covers(Selector.parse("a.>", "x = 1"))
    assert selector.covers(Selector.parse("b", "x = 1 AND x = 2"))


def test_alternatives_too_many_to_multiply_out_still_cover_themselves():
    clauses = " AND ".join(f"(a{n} = 1 OR b{n} = 2)" for n in range(200))
    assert covers(f"{clauses} AND x > 1", f"{clauses} AND x > 2")
    assert not covers(f"{clauses} AND x > 2", f"{clauses} AND x > 1")
    assert covers("a199 = 1 OR b199 = 2", clauses)


def test_the_bounds_around_many_alternatives_cover_nothing_by_themselves():
    diagonal = " OR ".join(f"x = {n} AND y = {n}" for n in range(20))
    assert covers("x < 20", diagonal)
    assert not covers(diagonal, "x = 1 AND y = 2")
