import gc
import math
import random
import tracemalloc
from collections import Counter

import pytest
from hypothesis import given, settings

from ringway.content import Index, Selector
from ringway.content.matching import kd_tree, trie
from tests.seeds import shifted

from .strategies import (
    NESTED_NAMES,
    PATTERNS,
    SUBJECTS,
    VALUES,
    any_filters,
    conjunctions,
    nested_event,
    randoms,
)


def index_of(filters, pattern="s"):
    index = Index()
    for number, where in enumerate(filters):
        index.add(Selector.parse(pattern, where), number)
    return index


def churn(rng, new_selector, new_event, steps):
    """Grow an index and empty it again, checking it against evaluation all the way."""
    index, pairs = Index(), []
    while steps > 0 or pairs:
        steps -= 1
        if pairs and rng.random() < (0.2 if steps > 0 else 1):
            index.remove(*pairs.pop(rng.choice([0, rng.randrange(len(pairs))])))
        else:
            selector = rng.choice(pairs)[0] if pairs and rng.random() < 0.1 else new_selector()
            pairs.append((selector, rng.randrange(3 if rng.random() < 0.1 else 1000)))
            index.add(*pairs[-1])
        event = new_event()
        expected = {value for selector, value in pairs if selector.matches(*event)}
        assert Counter(iter(index.match(*event))) == Counter(expected), event
        assert len(index) == len(pairs)
    assert not index._trie._root.children


@settings(max_examples=15)
@given(randoms)
def test_the_index_equals_evaluation_as_selectors_come_and_go(rng):
    where = any_filters(rng, NESTED_NAMES)
    churn(
        rng,
        lambda: Selector.parse(rng.choice(PATTERNS), where() if rng.random() < 0.9 else None),
        lambda: (rng.choice(SUBJECTS), nested_event(rng)),
        steps=90,
    )


@settings(max_examples=60)
@given(randoms)
def test_matching_a_run_equals_evaluation_as_selectors_come_and_go(rng):
    where = rng.choice([conjunctions(rng), conjunctions(rng), any_filters(rng, NESTED_NAMES)])
    numbers = [v for v in VALUES if type(v) in (int, float)]
    texts = [v for v in VALUES if type(v) is str]
    index, pairs = Index(), []
    for _ in range(10):
        if pairs and rng.random() < 0.3:
            index.remove(*pairs.pop(rng.randrange(len(pairs))))
        else:
            selector = Selector.parse(rng.choice(PATTERNS), where() if rng.random() < 0.9 else None)
            pairs.append((selector, rng.randrange(4)))
            index.add(*pairs[-1])
        subjects = rng.choices(
            rng.sample(SUBJECTS, rng.randint(1, 3)), k=rng.choice([1, 5, 40, 40])
        )
        attributes = [nested_event(rng) for _ in subjects]
        for name in rng.sample("xy", rng.randint(0, 2)):
            column = rng.choice([numbers, [*numbers, math.nan, math.inf], texts, [0, 1, True]])
            attributes = [each | {name: rng.choice(column)} for each in attributes]
        expected = {}
        for at, event in enumerate(zip(subjects, attributes, strict=True)):
            for value in {value for selector, value in pairs if selector.matches(*event)}:
                expected.setdefault(value, []).append(at)
        found = index.match_all(subjects, attributes)
        assert {value: list(positions) for value, positions in found.items()} == expected


def test_a_run_tests_filters_once_for_each_stretch_between_their_constants():
    index = index_of(f"x >= {10 * n} AND x < {10 * n + 1}" for n in range(10))
    index.match("s", {"x": 0})
    for_one = index.steps
    found = index.match_all(["s"] * 1000, [{"x": n / 10} for n in range(1000)])
    assert found[3] == list(range(300, 310))
    assert index.steps <= 21 * for_one


@settings(max_examples=6)
@given(randoms)
def test_the_index_equals_evaluation_on_many_ranges_of_the_same_attributes(rng):
    names, drift = "xyz"[: rng.randint(1, 3)], rng.choice([-0.2, 0, 0.2])
    centre = 0.0

    def near():
        return round(centre) + rng.randint(-5, 5)

    def new_selector():
        nonlocal centre
        centre += drift
        shapes = ["{} > {}", "{} <= {}", *["{0} BETWEEN {1} AND {1} + 3"] * 3]
        return Selector.parse(
            "s", " AND ".join(rng.choice(shapes).format(n, near()) for n in names)
        )

    churn(rng, new_selector, lambda: ("s", {name: near() for name in names}), steps=150)


@pytest.mark.parametrize(
    ("where", "attributes"),
    [
        (" AND ".join(f"a{n} > 1" for n in range(12)), {f"a{n}": 2 for n in range(12)}),
        (" OR ".join(f"a{n} = 1" for n in range(40)), {"a39": 1}),
        (" AND ".join(f"{n} IN (1, 3, 5, 7, 9)" for n in "abcd"), {"a": 1, "b": 5, "c": 9, "d": 9}),
        ("x LIKE 'a\U0010ffff%'", {"x": "a\U0010ffff\U0010ffff"}),
    ],
    ids=["attributes", "alternatives", "lists", "last character"],
)
def test_a_filter_too_large_to_file_whole_still_matches_exactly(where, attributes):
    index = index_of([where, *(f"other = {n}" for n in range(20))])
    assert list(index.match("s", attributes)) == [0]
    assert not index.match("s", attributes | {list(attributes)[-1]: 0})


WORKLOADS = {
    "equality": ("region = 'eu' AND id = {n}", {"region": "eu", "id": 300}),
    "range": ("kind = 't' AND p BETWEEN {n} AND {n}.5", {"kind": "t", "p": 300.2}),
    "threshold": ("p > {n}", {"p": 0.5}),
    "two ranges": ("x BETWEEN {a} AND {a}.9 AND y BETWEEN {b} AND {b}.9", {"x": 7.5, "y": 7.5}),
    "wide and narrow": ("a > -{a} AND b BETWEEN {n} AND {n}.5", {"a": 1, "b": 300.2}),
    "two thresholds": ("x > {a} AND y < -{b}", {"x": 0.5, "y": -0.5}),
    "list": ("at.id IN ({n}, -{n})", {"at": {"id": -300}}),
    "prefix": ("path LIKE '/{n}/%.png'", {"path": "/300/a.png"}),
    "alternatives": ("buyer = {n} OR seller = {n}", {"buyer": 300, "seller": -1}),
    "own attribute": ("tags.t{n} = 1", {"tags": {"t300": 1}}),
    "residue": ("id = {n} AND a + b > 1", {"id": 300, "a": 1, "b": 1}),
}


@pytest.mark.parametrize(("template", "attributes"), WORKLOADS.values(), ids=WORKLOADS)
def test_an_event_costs_little_however_many_selectors_miss_it(template, attributes, monkeypatch):
    index = index_of(template.format(n=n, a=n // 20, b=n % 20) for n in range(400))
    steps = []
    for module, name in [(kd_tree, "_holds"), (trie, "look_into")]:
        step = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, step=step: steps.append(1) or step(*args))
    assert len(list(index._trie.candidates("s", attributes))) == 1
    assert len(steps) < 50
    assert len(index.match("s", attributes)) == 1


def test_a_pair_added_twice_stays_until_it_is_removed_twice():
    index, selector = Index(), Selector.parse("s")
    index.add(selector, "v")
    index.add(selector, "v")
    index.remove(selector, "v")
    assert list(index.match("s", {})) == ["v"]


@pytest.mark.parametrize(("where", "value"), [("x = 1", 1), ("x = 2", 0)])
def test_removing_what_is_not_there_raises_and_changes_nothing(where, value):
    index = index_of(["x = 1"])
    with pytest.raises(KeyError):
        index.remove(Selector.parse("s", where), value)
    assert (len(index), list(index.match("s", {"x": 1}))) == (1, [0])


def test_a_result_is_a_snapshot():
    index = index_of([None, None])
    found = index.match("s", {})
    for value in found:
        index.remove(Selector.parse("s"), value)
    assert list(found) == [0, 1]


def test_neither_removed_selectors_nor_past_subjects_take_memory():
    selectors = [Selector.parse(f"s.{n % 200}", f"x > {n}") for n in range(300)]
    for selector in selectors:
        assert selector.filter.regions  # cached by the filter, and not the index's to free
        assert selector.effort
    index = Index()
    tracemalloc.start()
    try:
        for selector in selectors:
            index.add(selector, 0)
        for number in range(1000):
            index.match(f"s.{number}", {"x": number})
        for selector in random.Random(shifted(0)).sample(selectors, 299):
            index.remove(selector, 0)
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 8000
