from itertools import product

import pytest
from hypothesis import given, settings

from ringway.content import Selector

from .strategies import combined, randoms, restriction, spell

CONSTANTS = [[0, 1, 1.0, 2.5], ["", "a", "b"], [False, True]]

# Each constant, and a value from each gap around them: if any event matches, one of these does.
VALUES = [None, b"", -1, 0, 0.5, 1, 2, 2.5, 3, "", "A", "a", "aa", "b", "c", False, True]
EVENTS = [{"x": x, "y": y} for x, y in product(VALUES, repeat=2)]


def may_overlap(ours, theirs):
    a, b = Selector.parse("s", ours), Selector.parse("s", theirs)
    assert a.may_overlap(b) == b.may_overlap(a)
    return a.may_overlap(b)


def some_event_matches(ours, theirs):
    return any(map(Selector.parse("s", f"({ours}) AND ({theirs})").filter.matches, EVENTS))


def simple_tests(rng):
    """A maker of tests on x and y. Each keeps mostly to one type, or few pairs would overlap."""
    usual = {name: rng.choice(CONSTANTS) for name in "xy"}

    def simple():
        name = rng.choice("xy")
        constants = usual[name] if rng.random() < 0.9 else rng.choice(CONSTANTS)
        return f"{name} {restriction(rng, lambda: spell(rng.choice(constants)))}"

    return simple


@settings(max_examples=300)
@given(randoms)
def test_filters_that_share_an_event_are_never_called_disjoint(rng):
    simple = simple_tests(rng)
    others = ["x", "x LIKE 'a%'", "x < y", "x + 1 > 2", "y IN (x, 1, NULL)", "FALSE", "NULL"]
    ours, theirs = (
        combined(rng, lambda: simple() if rng.random() < 0.8 else rng.choice(others), depth=2)
        for _ in range(2)
    )
    assert may_overlap(ours, theirs) or not some_event_matches(ours, theirs), (ours, theirs)


@settings(max_examples=300)
@given(randoms)
def test_overlap_is_exact_on_conjunctions(rng):
    simple = simple_tests(rng)
    ours, theirs = (" AND ".join(simple() for _ in range(rng.randint(1, 2))) for _ in range(2))
    assert may_overlap(ours, theirs) == some_event_matches(ours, theirs), (ours, theirs)


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ("x > 1", "x < 1.0000000000000002", False),
        ("x > 1", "x < 1.0000000000000004", True),
        ("x > 9007199254740992", "x < 9007199254740993", False),
        ("x > 9007199254740992.0", "x < 9007199254740994.0", True),
        ("x > 1.7976931348623157e308", None, True),
        ("x > 'a'", "x < 'a\0'", False),
        ("x < ''", None, False),
        ("x > 2 AND x < 1", None, False),
        ("x = 1", "x = TRUE", False),
        ("-5 > x", "x >= -5", False),
        ("x < 1 OR x > 9", "x BETWEEN 2 AND 8", False),
        ("x LIKE 'a%'", "x = 1", False),
        ("at.depth > 1", "at = 1", False),
        ("at.depth > 1", "at IS NULL", False),
        ("at.depth > 1", "at IS NOT NULL AND at.lat = 2", True),
        ("at.depth IS NULL", "at = 1", True),
    ],
    ids=ascii,
)
def test_overlap_is_exact_at_the_edges(ours, theirs, expected):
    assert may_overlap(ours, theirs) is expected


def test_selectors_overlap_only_if_their_patterns_do():
    assert Selector.parse("a.*").may_overlap(Selector.parse("*.b"))
    assert not Selector.parse("a.*").may_overlap(Selector.parse("b.*"))


def test_long_lists_stay_exact():
    evens = ",".join(map(str, range(0, 3000, 2)))
    assert not may_overlap(f"x IN ({evens})", f"x NOT IN ({evens})")
    assert may_overlap(f"x IN ({evens}, 7)", f"x NOT IN ({evens})")


def test_alternatives_are_not_multiplied_out():
    clauses = " AND ".join(f"(a{n} = 1 OR b{n} = 2)" for n in range(200))
    assert not may_overlap(f"{clauses} AND x = 1", f"{clauses} AND x = 2")
