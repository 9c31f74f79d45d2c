"""SQLite is the reference wherever its rules are ours: one type a column, and exact division."""

import random
import sqlite3
from contextlib import closing
from itertools import product

import pytest
from hypothesis import given, settings

from ringway.content import Filter
from tests.seeds import shifted

from .strategies import combined, randoms, restriction, spell

COLUMNS = {
    "i": [-2, 0, 1, 3],
    "f": [-2.0, 0.0, 0.5, 3.0],
    "s": ["", "a", "A", "ab", "a%", "é'"],
    "b": [False, True],
}
ROWS = [
    dict(zip(COLUMNS, row, strict=True))
    for row in random.Random(shifted(0)).sample(
        list(product(*([None, *v] for v in COLUMNS.values()))), 60
    )
]
SPARSE_ROWS = [{name: held for name, held in row.items() if held is not None} for row in ROWS]
STRINGS = ["".join(letters) for n in range(5) for letters in product("aA%", repeat=n)]
STRINGS += ["".join(letters) for n in (1, 2) for letters in product("a_!.\n\U0001f30d", repeat=n)]


@pytest.fixture(scope="module")
def database():
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("PRAGMA case_sensitive_like = ON")
        database.execute("CREATE TABLE events (i, f, s, b)")
        database.executemany("INSERT INTO events VALUES (:i, :f, :s, :b)", ROWS)
        database.execute("CREATE TABLE strings (s)")
        database.executemany("INSERT INTO strings VALUES (?)", [(s,) for s in STRINGS])
        yield database


def number(rng, depth=2):
    if depth == 0 or rng.random() < 0.6:
        return rng.choice(["i", "f", spell(rng.choice(COLUMNS["i"] + COLUMNS["f"]))])
    shape = rng.choice(["{} + {}", "{} - {}", "{} * {}", "{} * 1.0 / {}", "- ({})", "({} + NULL)"])
    return shape.format(number(rng, depth - 1), number(rng, depth - 1))


def string(rng):
    return rng.choice(["s", spell(rng.choice(COLUMNS["s"]))])


def boolean(rng):
    return rng.choice(["b", "TRUE", "FALSE", "(i < f)"])


def like(rng):
    alphabet = ["a", "a", "A", ".", "%", "%", "%", "_", "_", "!%", "!_", "!!"]
    pieces = rng.choices(alphabet, k=rng.randint(0, 5))
    negation, escape = rng.choice(["", "NOT"]), rng.choice(["", "ESCAPE '!'"])
    return f"s {negation} LIKE {spell(''.join(pieces))} {escape}"


def simple(rng):
    operand = rng.choice([number, number, number, string, string, boolean])
    test = f"{operand(rng)} {restriction(rng, lambda: operand(rng))}"
    others = ["b", "b = FALSE", "TRUE", "NULL", "i NOT IN (1, NULL)", like(rng)]
    return test if rng.random() < 0.7 else rng.choice(others)


def agree(database, table, rows, text):
    """The filter and its negation are both tried, which tells FALSE from UNKNOWN."""
    for where in (text, f"NOT ({text})"):
        selected = database.execute(f"SELECT rowid FROM {table} WHERE {where} ORDER BY rowid")
        matches = Filter.parse(where).matches
        assert [(n,) for n, row in enumerate(rows, 1) if matches(row)] == list(selected), where


@settings(max_examples=300)
@given(rng=randoms)
def test_a_filter_selects_the_rows_that_sqlite_does(database, rng):
    agree(
        database,
        "events",
        rng.choice([ROWS, SPARSE_ROWS]),
        combined(rng, lambda: simple(rng), depth=2),
    )


@settings(max_examples=200)
@given(rng=randoms)
def test_like_selects_the_strings_that_sqlite_does(database, rng):
    agree(database, "strings", [{"s": s} for s in STRINGS], like(rng))
