from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringway.content import Pattern

# One more letter and one more token than any pattern has, so every difference shows.
SUBJECTS = [".".join(tokens) for n in range(1, 6) for tokens in product("abc", repeat=n)]

patterns = st.builds(
    lambda start, last: Pattern.parse(".".join([*start, last])),
    st.lists(st.sampled_from("ab*"), max_size=3),
    st.sampled_from("ab*>"),
)


def matched(pattern):
    return {subject for subject in SUBJECTS if pattern and pattern.matches(subject)}


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("a.b", ["a.b"], ["a", "a.bc", "a.b.c", "A.b"]),
        ("a.*", ["a.b", "a.long"], ["a", "a.b.c", "ab.c"]),
        ("a.>", ["a.b", "a.b.c"], ["a", "ab.c"]),
        ("*.b.>", ["a.b.c", "a.b.c.d"], ["a.b", "b.c", "a.a.b.c"]),
        (">", ["a", "a.b"], []),
        ("a+(.*", ["a+(.b"], ["aa(.b"]),
    ],
)
def test_a_star_is_one_token_and_an_arrow_is_the_rest(pattern, matching, others):
    assert list(filter(Pattern.parse(pattern).matches, matching + others)) == matching


def test_the_head_is_the_first_token_unless_that_is_a_wildcard():
    heads = [Pattern.parse(text).head for text in ["a", "a.>", "*.a", ">"]]
    assert heads == ["a", "a", None, None]


@given(patterns, patterns)
def test_the_algebra_agrees_with_matching(a, b):
    ours, theirs = matched(a), matched(b)
    assert a.covers(b) == (ours >= theirs)
    assert a.overlaps(b) == bool(ours & theirs) == (a.intersection(b) is not None)
    assert matched(a.intersection(b)) == ours & theirs


def test_patterns_do_not_overlap_in_subjects_too_long_to_publish():
    a, b = Pattern.parse("x" * 200 + ".*"), Pattern.parse("*." + "y" * 200)
    assert not a.overlaps(b)
    assert a.intersection(b) is None


@pytest.mark.parametrize("start", ["x." * 31, "x" * 253 + "."])
def test_the_rest_is_one_token_where_no_more_would_fit(start):
    assert Pattern.parse(start + "*").covers(Pattern.parse(start + ">"))
