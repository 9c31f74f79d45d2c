"""Random filters, as text. They are built from a seeded `Random`, which is fast and nests well."""

import random

from hypothesis import strategies as st

randoms = st.integers(0, 2**64).map(random.Random)

COMPARISONS = ["=", "<>", "<", "<=", ">", ">=", "==", "!="]


def spell(value):
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return "NULL" if value is None else repr(value)


def combined(rng, simple, depth=3):
    """Conditions from `simple()`, under AND, OR and NOT, with and without parentheses."""
    if depth == 0 or rng.random() < 0.3:
        return simple()
    left, right = (combined(rng, simple, depth - 1) for _ in range(2))
    shape = rng.choice(["{} AND {}", "{} or {}", "({}) and ({})", "NOT {}", "not ({} OR {})"])
    return shape.format(left, right)


def restriction(rng, operand):
    """A comparison, range or list over what `operand()` gives, without its left side."""
    negation = rng.choice(["", "NOT "])
    return rng.choice(
        [
            f"{rng.choice(COMPARISONS)} {operand()}",
            f"{rng.choice(COMPARISONS)} {operand()}",
            f"{negation}BETWEEN {operand()} AND {operand()}",
            f"{negation}IN ({', '.join(operand() for _ in range(rng.randint(1, 3)))})",
            f"IS {negation}NULL",
        ]
    )
