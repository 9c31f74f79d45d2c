import random
from itertools import permutations

import pytest
from hypothesis import given, settings

from ringway.content import Cover, Selector
from tests.seeds import shifted

from .strategies import (
    NESTED_NAMES,
    PATTERNS,
    SUBJECTS,
    any_filters,
    conjunctions,
    nested_event,
    randoms,
)


def where(text):
    return Selector.parse("s", text)


def between(low, high):
    return where(f"x BETWEEN {low} AND {high}")


def churn(rng, new_selector, steps):
    """Grow a cover and empty it again. After each change, yields it and its members."""
    cover, members, subset = Cover(), [], set()
    while steps > 0 or members:
        steps -= 1
        if members and rng.random() < (0.3 if steps > 0 else 1):
            leaver = rng.choice(rng.choice([members, list(cover)]))
            members.remove(leaver)
            entered, left = cover.remove(leaver)
        else:
            members.append(
                rng.choice(members) if members and rng.random() < 0.1 else new_selector()
            )
            widening = cover.widening(members[-1])
            entered, left = cover.add(members[-1])
            assert 0 < widening <= 1 if entered else widening == 0
        assert subset.isdisjoint(entered)
        assert subset.issuperset(left)
        subset = subset.union(entered).difference(left)
        assert sorted(map(str, cover)) == sorted(map(str, subset))
        assert subset.issubset(members)
        yield cover, members


@settings(max_examples=20)
@given(randoms)
def test_a_cover_matches_exactly_the_events_that_its_members_match(rng):
    new_filter = any_filters(rng, NESTED_NAMES)
    events = [(rng.choice(SUBJECTS), nested_event(rng)) for _ in range(60)]
    matched = {}

    def new_selector():
        selector = Selector.parse(
            rng.choice(PATTERNS), new_filter() if rng.random() < 0.9 else None
        )
        matched[selector] = {n for n, event in enumerate(events) if selector.matches(*event)}
        return selector

    for cover, members in churn(rng, new_selector, steps=40):
        assert set().union(*map(matched.get, cover)) == set().union(*map(matched.get, members))


@settings(max_examples=20)
@given(randoms)
def test_a_small_cover_of_conjunctions_is_minimal(rng):
    new_filter = conjunctions(rng, NESTED_NAMES[: rng.randint(1, 4)])
    for cover, _ in churn(
        rng, lambda: Selector.parse(rng.choice(PATTERNS), new_filter()), steps=17
    ):
        assert not any(one.covers(other) for one, other in permutations(cover, 2))


def test_a_coverer_hides_those_under_it_until_it_is_removed():
    low, high, wide = between(0, 1), between(8, 9), between(0, 10)
    cover = Cover([low, high])
    assert list(map(set, cover.add(wide))) == [{wide}, {low, high}]
    assert cover.add(wide) == cover.remove(wide) == ((), ())
    assert list(map(set, cover.remove(wide))) == [{low, high}, {wide}]
    with pytest.raises(KeyError):
        cover.remove(wide)


def test_a_large_cover_still_finds_what_covers_and_what_is_covered():
    cover = Cover(between(10 * n, 10 * n + 5) for n in range(200))
    assert cover.widening(between(771, 772)) == 0
    assert len(cover.add(between(500, 999)).left) == 50
    assert len(cover.add(Selector.parse(">")).left) == 151


@pytest.mark.parametrize(
    ("member", "newcomer", "share"),
    [
        ("x BETWEEN 0 AND 10", "x BETWEEN 2 AND 3", 0),
        ("x BETWEEN 0 AND 10", "x BETWEEN 1 AND 11", 0.1),
        ("x BETWEEN 0 AND 10", "x BETWEEN -9 AND 1", 0.9),
        ("x BETWEEN 0 AND 10", "x > 10", 1),
        ("x IN ('a', 'b', 'c')", "x IN ('a', 'b', 'c', 'd')", 0.25),
        ("x > 0 AND y > 0", "x BETWEEN -1 AND 1 AND y BETWEEN -1 AND 1", 0.75),
        ("x = 1", "x = 1 OR y = 1", 0.25),
        ("x > 1e308", "x > -1e308", 1),
    ],
)
def test_widening_is_the_share_that_lies_outside(member, newcomer, share):
    assert Cover([where(member)]).widening(where(newcomer)) == pytest.approx(share)


def test_a_nearer_threshold_widens_less():
    near, far = (Cover([where(f"x > {n}")]).widening(where("x > 5")) for n in (6, 100))
    assert 0 < near < far < Cover().widening(where("x > 5")) == 1


@pytest.mark.parametrize(
    "template", ["x > {0}", "x < {0}", "x BETWEEN {0} AND {0} + 90", "a * b > {0}"]
)
@pytest.mark.parametrize("shuffled", [False, True])
def test_comparisons_do_not_grow_with_the_square_of_the_members(template, shuffled, monkeypatch):
    selectors = [where(template.format(n)) for n in range(200)]
    if shuffled:
        random.Random(shifted(0)).shuffle(selectors)
    comparisons, covers = [], Selector.covers
    monkeypatch.setattr(Selector, "covers", lambda *pair: comparisons.append(1) or covers(*pair))
    cover = Cover(selectors)
    for selector in selectors:
        cover.remove(selector)
    assert len(comparisons) < 50 * len(selectors)
