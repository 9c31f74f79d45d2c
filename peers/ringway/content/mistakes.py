"""Recognises what people get wrong in a filter, and says what to write instead."""

from typing import NamedTuple

from .display import brief
from .lexer import KEYWORDS, Token
from .syntax import Arithmetic, Expression, Literal
from .times import Instant


class Phrase(NamedTuple):
    """An expression with its first token, which tells where it is and how it was spelled."""

    tree: Expression
    start: Token


class Mistake(Exception):
    """A fault at a token. The parser, which has the text, turns it into a `BadFilter`."""

    def __init__(self, reason: str, token: Token) -> None:
        self.reason = reason
        self.token = token


def check_condition(phrase: Phrase) -> None:
    """Refuse a number or a string where only TRUE or FALSE can do anything."""
    check_quoting(phrase)
    match phrase.tree:
        case Literal(bool() | None):
            pass
        case Literal() | Arithmetic():
            reason = "this is a value, not a condition; compare it with something"
            raise Mistake(reason, phrase.start)


def check_comparison(left: Phrase, operator: Token, right: Phrase) -> None:
    """Refuse comparisons whose result cannot be what their author expects."""
    for side in (left, right):
        if operator.kind in ("=", "<>") and side.start.leaf == side.tree == Literal(None):
            test = "IS NULL" if operator.kind == "=" else "IS NOT NULL"
            raise Mistake(f"a comparison with NULL is never true; write {test}", operator)
    check_quoting(left, right)
    check_quoting(right, left)


def check_operand(phrase: Phrase) -> None:
    """Refuse arithmetic on a time, which would be NULL for every event."""
    check_quoting(phrase)
    if isinstance(phrase.tree, Literal) and isinstance(phrase.tree.value, Instant):
        raise Mistake("there is no arithmetic on times; write the time that you mean", phrase.start)


def check_quoting(phrase: Phrase, *others: Phrase) -> None:
    """Refuse a "string" that meets only constants: it was meant as a name, as in standard SQL."""
    match phrase.tree:
        case Literal(str(string)) if phrase.start.source.startswith('"'):
            if all(isinstance(other.tree, Literal) for other in others):
                name = brief(string).replace("]", "]]")
                reason = (
                    f"double quotes make a string; to name an attribute, use brackets: [{name}]"
                )
                raise Mistake(reason, phrase.start)


def unexpected(token: Token, previous: Token, expected: str) -> Mistake:
    """The mistake of finding `token` after `previous`, where the grammar wants `expected`."""
    found = "the end of the filter" if token.kind == "end" else f"'{brief(token.source)}'"
    hint = _hint(token, previous)
    return Mistake(f"expected {expected}, found {found}" + (f"; {hint}" if hint else ""), token)


def missing_value(token: Token, previous: Token) -> Mistake:
    """The mistake of finding `token` where a name or a constant should be."""
    mistake = unexpected(token, previous, "a value")
    if token.kind in KEYWORDS:
        return Mistake(f"{mistake.reason}; as a name, it is written [{token.source}]", token)
    return mistake


def chained_comparison(operator: Token) -> Mistake:
    return Mistake("comparisons do not chain; write a < x AND x < b, or use BETWEEN", operator)


def _hint(token: Token, previous: Token) -> str | None:
    if previous.kind == "IN":
        return "the list goes in parentheses: IN (1, 2)"
    if previous.kind == "IS":
        return "IS only tests for NULL, and = compares"
    if previous.kind != "name":
        return None
    if previous.source.upper() == "WHERE":
        return "leave out the word WHERE"
    if token.kind == "(":
        return "there are no functions"
    if token.source.startswith("["):
        return "a list is indexed from 0, as in a[0], and a key of a map follows a dot: a.[b c]"
    if token.kind == "name":
        return "a string goes in 'quotes', and a name with spaces in [brackets]"
    return None
