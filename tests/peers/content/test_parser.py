import pickle
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringway.content import BadFilter, Filter, Selector
from ringway.content.language.syntax import Attribute, Comparison, Literal


def refusal(text):
    with pytest.raises(BadFilter) as caught:
        Filter.parse(text)
    return caught.value


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("a == 1 and b != 2", "a = 1 AND b <> 2"),
        ('a = "it\'s"', "a = 'it''s'"),
        ("5 < a", "a > 5"),
        ("a > 60 * -2", "a > -120"),
        ("a OR b AND NOT c = 1", "a OR (b AND (NOT (c = 1)))"),
        ("(a AND b) AND (c AND d)", "a AND b AND c AND d"),
        ("a not in (1)", "NOT a IN (1)"),
        ("a IS NOT NULL", "NOT a IS NULL"),
        ("a BETWEEN 1 AND 2 AND b", "(a BETWEEN 1 AND 2) AND b"),
        ("[a].[b] = 1.", "a.b = .1e1"),
        ("a=" + "0" * 5000 + "7", "\ta\r\n=\u00a07 "),
    ],
    ids=lambda text: text[:30],
)
def test_spellings_of_one_thing_give_one_tree(text, same):
    assert Filter.parse(text).tree == Filter.parse(same).tree


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("[Cost Total $]", ("Cost Total $",)),
        ("[a.b].c", ("a.b", "c")),
        ("[a[0]]]", ("a[0]",)),
        ("[in]", ("in",)),
        ("not.null", ("not", "null")),
        ("$größe_2", ("$größe_2",)),
        ("\u0131n", ("\u0131n",)),
    ],
)
def test_any_key_can_be_named(name, path):
    assert Filter.parse(f"{name} = 1").tree == Comparison(Attribute(path), "=", Literal(1))


def test_trees_tell_true_from_one():
    assert len({Filter.parse("a = 1").tree, Filter.parse("a = TRUE").tree}) == 2


@pytest.mark.parametrize(
    ("marked", "hint"),
    [
        ("^", "empty"),
        ("^ \n", "empty"),
        ("a > 1 ^&& b", "write AND"),
        ("a > 1 ^|| b", "write OR"),
        ("^!a", "write NOT"),
        ("a ^=> 1", ">="),
        ("a ^=== 1", "comparisons are"),
        ("a = ^\u2018x\u2019", "typographic"),
        ("a = ^\u201cx\u201d", "typographic"),
        ("^`a` = 1", "[brackets]"),
        ("a ^= NULL", "write IS NULL"),
        ("null ^!= a", "write IS NOT NULL"),
        ("a IS ^TRUE", "only tests for NULL"),
        ("a = ^'it''s", "never closed"),
        ("^[a = 1", "never closed"),
        ("^(a = 1", "never closed"),
        ("^[] = 1", "empty"),
        ("a = 1^)", "found ')'"),
        ("1 < x ^< 5", "do not chain"),
        ("mag >=^ \n", "found the end"),
        ("a = 1 AND ^OR b", "expected a value"),
        ("^escape = 1", "[escape]"),
        ("a NOT ^NULL", "BETWEEN, IN or LIKE"),
        ("a BETWEEN 1^, 2", "AND of BETWEEN"),
        ("a IN ^[1, 2]", "parentheses"),
        ("a IN (^)", "expected a value"),
        ("a LIKE ^b", "pattern in quotes"),
        ("a LIKE ^%b", "goes in quotes"),
        ("a LIKE 'x' ESCAPE ^'ab'", "one character"),
        ("a LIKE ^'x!' ESCAPE '!'", "ends with its escape"),
        ("WHERE ^a = 1", "leave out"),
        ("lower^(a) = 'x'", "no functions"),
        ("tags^[-1] = 'x'", "indexed from 0"),
        ("type = quarry ^blast", "'quotes'"),
        ("a^. = 1", "dot"),
        ("a > ^10km", "not a number"),
        ("a > ^1.2.3", "not a number"),
        ("a > ^1e999", "too large"),
        ("a > ^2018-02-01", "TIMESTAMP"),
        ("at > TIMESTAMP ^'02/01/2026'", "ISO 8601"),
        ("at > TIMESTAMP ^'2026-02-30'", "ISO 8601"),
        ("at > ^TIMESTAMP '2026-02-01' - 60", "no arithmetic"),
        ("a > 1 ^-- big", "comments"),
        ("a = 1^;", "unexpected character ';'"),
        ("a = '^\udc80'", "Unicode"),
        ("^mag + 1", "not a condition"),
        ("a = 1 OR ^2", "not a condition"),
        ('^"Cost Total" > 5', "[Cost Total]"),
        ("'x' = (^\"a\")", "[a]"),
        ('^"a" * b > 5', "[a]"),
        ('^"a" IN (1, 2)', "[a]"),
        ('^"a" BETWEEN 1 AND 2', "[a]"),
        ("^\"a\" LIKE 'x%'", "[a]"),
        ('^"a" IS NULL', "[a]"),
    ],
    ids=ascii,
)
def test_a_mistake_is_located_and_explained(marked, hint):
    text = marked.replace("^", "")
    error = refusal(text)
    assert (error.text, error.position) == (text, marked.index("^"))
    assert hint in error.reason


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("a" * 10_000_000, "longer than 32768"),
        ("(" * 33 + "a" + ")" * 33, "nested more than 32"),
        ("NOT " * 2000 + "a", "nested more than 32"),
        ("a = " + "- " * 2000 + "1", "nested more than 32"),
        ("a" + ".a" * 32, "more than 32 parts"),
        ("a = " + "9" * 200, "too large"),
        ("a = " + "9" * 20_000, "too large"),
        (f"a LIKE '{'%' * 1025}'", "longer than 1024"),
    ],
    ids=lambda text: text[:20],
)
def test_a_filter_past_a_limit_is_refused_briefly(text, reason):
    error = refusal(text)
    assert reason in error.reason
    assert len(str(error)) < 250


def test_the_deepest_filter_can_be_used_in_every_way():
    text = "a"
    for _ in range(32):
        text = f"b OR c AND 1 + 2 * ({text}) NOT IN (1)"
    selector = Selector.parse("s", text)
    assert not selector.matches("s", {"c": True})
    assert selector.may_overlap(selector)
    assert hash(selector.filter.tree) == hash(Filter.parse(text).tree)
    assert pickle.loads(pickle.dumps(selector)) == selector


@pytest.mark.parametrize(
    "text",
    [
        " OR ".join(f"a = {n}" for n in range(2000)),
        " AND ".join(f"a > {n}" for n in range(1999)),
        f"a IN ({','.join(map(str, range(3000)))})",
        " + ".join(["a"] * 2000) + " = 3998000",
    ],
    ids=["or", "and", "in", "sum"],
)
def test_a_long_flat_filter_works(text):
    long = Filter.parse(text)
    assert long.matches({"a": 1999})
    assert not long.matches({"a": -1})


WORDS = "a b.c [d] 1 2.5 1e308 'x' \"y\" ' [ ( ) , + - * / = < NULL TRUE AND OR NOT IS IN"
word_salad = st.lists(st.sampled_from([*WORDS.split(), "BETWEEN", "LIKE", "ESCAPE"]), max_size=9)


@settings(max_examples=300)
@given(st.text(st.characters(exclude_categories=())) | word_salad.map(" ".join))
def test_any_text_raises_only_bad_filter(text):
    with suppress(BadFilter):
        assert Filter.parse(text).matches({"a": 1}) in (True, False)
        return
    error = refusal(text)
    assert 0 <= error.position <= len(text)
    assert all(line.isprintable() for line in str(error).split("\n"))
