import pickle

import pytest

from ringway.content import BadFilter
from ringway_overlay.errors import BadInput


def shown(marked):
    return str(BadFilter("why", marked.replace("^", ""), marked.index("^"))).split("\n")


@pytest.mark.parametrize(
    ("marked", "line", "column"),
    [
        ("a ^&& b", "a && b", 2),
        ("a >^", "a >", 3),
        ("a\t\t^?", "a  ?", 3),
        ("a = 1\r\nAND ^?\r\nOR b", "AND ?", 4),
        ("'東京' ^?", "'東京' ?", 7),
        ("'e\u0301' ^?", "'e\u0301' ?", 4),
        ("'\x1b\u202e' ^?", r"'\x1b\u202e' ?", 13),
    ],
)
def test_the_caret_stands_under_the_fault(marked, line, column):
    assert shown(marked) == ["why", "  " + line, "  " + " " * column + "^"]


@pytest.mark.parametrize(("before", "after"), [(0, 500), (500, 500), (500, 0)])
def test_a_long_line_is_cut_to_a_window_around_the_fault(before, after):
    _, line, caret = shown("a" * before + "^?" + "b" * after)
    assert len(line) <= 80
    assert line.index("?") == caret.index("^")
    assert (line.startswith("  ..."), line.endswith("...")) == (before > 0, after > 0)


def test_there_is_nothing_to_point_at_in_an_empty_filter():
    assert shown("^") == ["why"]


def test_bad_filter_is_bad_input_and_pickles():
    copy = pickle.loads(pickle.dumps(BadFilter("why", "a ?", 2)))
    assert isinstance(copy, BadInput)
    assert (type(copy), copy.reason, copy.text, copy.position) == (BadFilter, "why", "a ?", 2)
