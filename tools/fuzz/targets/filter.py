"""Subjects, patterns, filters and the scopes of rights.

Parsing raises only `BadSubject` or `BadFilter`, and what is printed parses to the same tree.
Nothing raises after that. On the input's events, and on one at the edge of each filter, covering
and overlap are never wrong, and an index and a cover agree with trying every selector.
"""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any

from fuzz import parts, round_trip
from ringway.content import BadFilter, BadSubject, Cover, Index, Selector, check_subject
from ringway.store import rights
from ringway_overlay import codec
from ringway_overlay.errors import BadInput

_Event = tuple[str, Mapping[str, Any]]

_MAX_EACH = 4  # of an input's selectors, subjects and attributes, as each meets all the others
# An index of few selectors just tries each.
_BYSTANDERS = [Selector.parse("t.>", f"n > {n} AND s <> '{n}'") for n in range(17)]


class Form(IntEnum):
    SCOPE = 0
    PATTERN = 1
    FILTER = 2
    SUBJECT = 3
    ATTRIBUTES = 4
    STORE_SCOPE = 5


def run(data: bytes) -> None:
    selectors: list[Selector] = []
    subjects: list[str] = []
    attributes: list[Mapping[str, Any]] = []
    for form, payload in parts.read(data, list(Form)):
        text = parts.as_text(payload)
        try:
            match form:
                case Form.SCOPE:
                    selectors.append(Selector.parse_scope(text))
                case Form.PATTERN:
                    selectors.append(Selector.parse(text))
                case Form.FILTER:
                    selectors.append(Selector.parse(">", text))
                case Form.SUBJECT:
                    check_subject(text)
                    subjects.append(text)
                case Form.ATTRIBUTES:
                    value = round_trip.decode(payload, dict[str, Any])
                    attributes += [] if value is round_trip.REFUSED else [value]
                case Form.STORE_SCOPE:
                    _read_store_scope(text)
        except (BadSubject, BadFilter) as error:
            assert str(error).encode(), "an error can be shown, and sent"  # noqa: PT017
    if selectors := selectors[:_MAX_EACH]:
        corners = [each.effective_filter.corner or {} for each in selectors]
        subjects, attributes = ["t.x", *subjects[:_MAX_EACH]], attributes[:_MAX_EACH] + corners
        events = list(itertools.product(subjects, attributes))
        matched = {
            each: {n for n, e in enumerate(events) if each.matches(*e)} for each in selectors
        }
        _check_printing(selectors)
        _check_algebra(matched)
        _check_index(selectors, events)
        _check_cover(matched)


def _read_store_scope(text: str) -> None:
    with contextlib.suppress(BadInput):
        bucket, prefix = rights.parse_scope(text)
        assert f"{bucket}/{prefix}" in (text, f"{text}/")


def _check_printing(selectors: list[Selector]) -> None:
    for selector in selectors:
        again = Selector.parse_scope(str(selector))
        assert again == selector
        assert again.effective_filter.tree == selector.effective_filter.tree


def _check_algebra(matched: dict[Selector, set[int]]) -> None:
    for one, other in itertools.product(matched, repeat=2):
        assert matched[one] >= matched[other] or not one.covers(other)
        assert one.may_overlap(other) or not matched[one] & matched[other]
        if both := one.pattern.intersection(other.pattern):
            assert one.pattern.covers(both)
            assert other.pattern.covers(both)


def _check_index(selectors: list[Selector], events: list[_Event]) -> None:
    index, everyone = Index[Selector](), [*selectors, *_BYSTANDERS]
    for selector in everyone:
        index.add(selector, selector)
    for event in events:
        assert set(index.match(*event)) == {each for each in everyone if each.matches(*event)}
    for selector in selectors:
        index.remove(selector, selector)
    assert len(index) == len(_BYSTANDERS)


def _check_cover(matched: dict[Selector, set[int]]) -> None:
    cover, members = Cover(), list(matched)
    for selector in members:
        assert 0 <= cover.widening(selector) <= 1
        cover.add(selector)
    while members:
        summed_up = {event for each in cover for event in matched[each]}
        assert summed_up == {event for each in members for event in matched[each]}
        cover.remove(members.pop(0))
    assert not cover


_FILTERS = [
    "n >= 5 AND n < 7.5e0",
    "n BETWEEN -1 AND 9007199254740993 OR s IS NULL",
    "NOT (n <> 3 OR b = FALSE) and b",
    "s IN ('a', \"it's\", 'é''') AND n NOT IN (1, 2.5, NULL)",
    "s LIKE 'a%' OR s NOT LIKE '_!%%b%c' ESCAPE '!'",
    "(n + 1) * -at.depth / 2 - .5 != [Cost $]",
    "at.[2nd try] IS NOT NULL AND s > 'a' AND s <= 'b'",
    "(n = 1 OR n == 2) AND (s = 'a' OR b = TRUE) AND 1e308 * 10 > n",
]
_ATTRIBUTES: list[dict[str, Any]] = [
    {"n": 5, "s": "a", "b": True},
    {"n": 2.5, "s": "x%abc", "at": {"depth": 3, "2nd try": b""}, "Cost $": 2**63, "b": [None]},
]


def seeds() -> Iterator[bytes]:
    events = [(Form.ATTRIBUTES, codec.encode(each)) for each in _ATTRIBUTES]
    for one, other in itertools.pairwise([*_FILTERS, _FILTERS[0]]):
        yield parts.join((Form.FILTER, one.encode()))
        scope = f"t.* where {other}"
        yield parts.join((Form.FILTER, one.encode()), (Form.SCOPE, scope.encode()), *events)
    patterns = [(Form.PATTERN, each) for each in (b"t.>", b"*.x.*", b"t.x.y", b"sensors/+/#")]
    yield parts.join(*patterns, (Form.SUBJECT, b"t.x.y"), (Form.SUBJECT, "é".encode()))
    yield parts.join((Form.STORE_SCOPE, b"bucket/{tag}/key"))
