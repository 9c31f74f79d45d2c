import pickle
from dataclasses import FrozenInstanceError, fields

import pytest

from ringway.content import BadFilter, BadSubject, Filter, Pattern, Selector


def test_an_event_must_match_both_the_pattern_and_the_filter():
    selector = Selector.parse("quakes.*", "mag >= 5")
    assert selector.matches("quakes.ak", {"mag": 5})
    assert not selector.matches("quakes.ak", {"mag": 4})
    assert not selector.matches("storms.ak", {"mag": 5})
    assert Selector.parse("quakes.*").matches("quakes.ak", {})


@pytest.mark.parametrize(
    ("scope", "pattern", "where"),
    [
        ("quakes.*", "quakes.*", None),
        ("quakes.* where mag >= 5", "quakes.*", "mag >= 5"),
        (" a.>\tWHERE(x = ' where ') ", "a.>", "(x = ' where ')"),
        ("where Where where", "where", "where"),
        ("where", "where", None),
    ],
)
def test_a_scope_is_a_pattern_and_perhaps_a_filter(scope, pattern, where):
    selector = Selector.parse_scope(scope)
    assert (selector.pattern.text, selector.where) == (pattern, where)
    assert selector == Selector.parse(pattern, where) == Selector.parse_scope(str(selector))


@pytest.mark.parametrize("scope", ["", "a mag > 5", "a wheremag > 5", "where mag > 5"])
def test_a_filter_without_where_is_not_silently_dropped(scope):
    with pytest.raises(BadSubject):
        Selector.parse_scope(scope)


@pytest.mark.parametrize(("scope", "position"), [("a.* where x && y", 12), ("a where", 7)])
def test_a_fault_in_a_scope_is_located_in_the_whole_scope(scope, position):
    with pytest.raises(BadFilter) as caught:
        Selector.parse_scope(scope)
    assert (caught.value.text, caught.value.position) == (scope, position)


@pytest.mark.parametrize("where", ["", b"a", {"mag": 5}])
def test_only_none_means_no_filter(where):
    with pytest.raises(BadFilter):
        Selector.parse("a", where)


@pytest.mark.parametrize("where", [None, "x = 1", "x = 1 OR " * 50 + "y"], ids=["no", "a", "long"])
def test_the_same_text_is_parsed_once(where):
    assert Selector.parse("a", where) is Selector.parse("a", where)


@pytest.mark.parametrize("parse", [Pattern.parse, Filter.parse, Selector.parse_scope])
def test_patterns_filters_and_selectors_are_values(parse):
    value = parse("a")
    assert len({value, parse("a"), pickle.loads(pickle.dumps(value)), parse("b")}) == 2
    assert str(value) == "a"
    with pytest.raises(FrozenInstanceError):
        setattr(value, fields(value)[0].name, None)
