import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringway.content import BadSubject, Pattern, check_subject
from ringway_overlay.errors import BadInput


@pytest.mark.parametrize(
    "subject", ["a", "quakes.ak", "地震.東京", "c++.c#", "a/b", "x" * 256, ".".join("x" * 32)]
)
def test_a_subject_is_also_the_pattern_for_itself(subject):
    check_subject(subject)
    assert Pattern.parse(subject).matches(subject)


@pytest.mark.parametrize("check", [check_subject, Pattern.parse])
@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "is empty"),
        ("a..b", "empty token"),
        (".a", "empty token"),
        ("a.", "empty token"),
        ("a b", "whitespace"),
        ("a\n", "whitespace"),
        ("a\x1b[2J", r"U\+001B"),
        ("\ufeffa", r"U\+FEFF"),
        ("a\udc80", r"U\+DC80"),
        ("x" * 257, "longer than 256"),
        (".".join("x" * 33), "more than 32 tokens"),
        (b"a", "not bytes"),
        (["a"], "not list"),
    ],
)
def test_a_misspelling_is_refused_with_its_cause(check, text, reason):
    with pytest.raises(BadSubject, match=reason) as caught:
        check(text)
    assert str(caught.value).isprintable()


@pytest.mark.parametrize("subject", ["*", "a.>", "a*", "a/#", "a.+.b"])
def test_nothing_is_published_on_a_wildcard(subject):
    with pytest.raises(BadSubject, match="wildcard"):
        check_subject(subject)


@pytest.mark.parametrize(
    ("pattern", "hint"),
    [
        ("sensors/#", "write 'sensors.>'"),
        ("a/+/b", "write 'a.*.b'"),
        ("/a/+", "write 'a.*'"),
        ("a.#", "write 'a.>'"),
        ("#", "write '>'"),
        ("quakes*", "'quakes.*'"),
        ("quakes>", "'quakes.>'"),
        ("a.>.b", "goes on after '>'"),
    ],
)
def test_a_wrong_wildcard_is_refused_with_a_hint(pattern, hint):
    with pytest.raises(BadSubject) as caught:
        Pattern.parse(pattern)
    assert hint in str(caught.value)


@given(st.text() | st.text("ab.*>/+# "))
def test_any_text_raises_only_bad_subject(text):
    for check in (check_subject, Pattern.parse):
        try:
            check(text)
        except BadSubject:
            continue
        assert Pattern.parse(text).text == text


def test_bad_subject_is_bad_input_and_pickles():
    copy = pickle.loads(pickle.dumps(BadSubject("no")))
    assert isinstance(copy, BadInput)
    assert (type(copy), str(copy)) == (BadSubject, "no")
