import pytest

from ringway.content import Selector


def may_overlap(ours, theirs):
    a, b = Selector.parse("s", ours), Selector.parse("s", theirs)
    assert a.may_overlap(b) == b.may_overlap(a)
    return a.may_overlap(b)


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ("x > 1", "x <= 1", False),
        ("x > 1", "x < 1.0000000000000002", True),  # in a Decimal
        ("x >= 9007199254740993", "x <= 9007199254740992", False),
        ("x > DATE '2026-01-02'", "x < TIMESTAMP '2026-01-02T00:00:00.000001Z'", False),
        ("x > DATE '2026-01-02'", "x = 5", False),
        ("x[0] = 1", "x[0] = 2", False),
        ("x > 9007199254740992.0", "x < 9007199254740994.0", True),
        ("x > 1.7976931348623157e308", None, True),
        ("x > 'a'", "x < 'a\0'", False),
        ("x < ''", None, False),
        ("x > 2 AND x < 1", None, False),
        ("x = 1", "x = TRUE", False),
        ("-5 > x", "x >= -5", False),
        ("x < 1 OR x > 9", "x BETWEEN 2 AND 8", False),
        ("x LIKE 'a%'", "x = 1", False),
        ("x LIKE 'a%z'", "x LIKE 'b%z'", False),
        ("x = 1 OR y = 1", "x = 2 AND y = 2", False),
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
