"""Parses a filter by recursive descent. From the loosest binding to the tightest:

disjunction = conjunction { OR conjunction }
conjunction = negation { AND negation }
negation    = NOT negation | test
test        = sum [ comparison sum | IS [NOT] NULL | [NOT] (between | in | like) ]
between     = BETWEEN sum AND sum
in          = IN "(" sum { "," sum } ")"
like        = LIKE string [ ESCAPE string ]
sum         = product { ("+" | "-") product }
product     = factor { ("*" | "/") factor }
factor      = ("+" | "-") factor | "(" disjunction ")" | literal | name

Recognises what people get wrong in a filter, and says what to write instead.
"""

import math
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

from ringway.content.errors import BadFilter, brief

from .lexer import KEYWORDS, FilterToken, tokenize
from .like import LikePattern
from .numbers import calculate, constant_of
from .syntax import (
    And,
    Arithmetic,
    Between,
    Comparison,
    Expression,
    In,
    IsNull,
    Like,
    Literal,
    Not,
    Or,
)
from .times import Instant
from .values import COMPARISONS


class Phrase(NamedTuple):
    """An expression with its first token, which tells where it is and how it was spelled."""

    tree: Expression
    start: FilterToken


class Mistake(Exception):
    """A fault at a token. The parser, which has the text, turns it into a `BadFilter`."""

    def __init__(self, reason: str, token: FilterToken) -> None:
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


def check_comparison(left: Phrase, operator: FilterToken, right: Phrase) -> None:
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


def unexpected(token: FilterToken, previous: FilterToken, expected: str) -> Mistake:
    """The mistake of finding `token` after `previous`, where the grammar wants `expected`."""
    found = "the end of the filter" if token.kind == "end" else f"'{brief(token.source)}'"
    hint = _hint(token, previous)
    return Mistake(f"expected {expected}, found {found}" + (f"; {hint}" if hint else ""), token)


def missing_value(token: FilterToken, previous: FilterToken) -> Mistake:
    """The mistake of finding `token` where a name or a constant should be."""
    mistake = unexpected(token, previous, "a value")
    if token.kind in KEYWORDS:
        return Mistake(f"{mistake.reason}; as a name, it is written [{token.source}]", token)
    return mistake


def chained_comparison(operator: FilterToken) -> Mistake:
    return Mistake("comparisons do not chain; write a < x AND x < b, or use BETWEEN", operator)


def _hint(token: FilterToken, previous: FilterToken) -> str | None:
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


# A level takes about a dozen stack frames, which leaves most of Python's thousand to the caller.
MAX_DEPTH = 32

_MIRRORED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


def parse(text: str) -> Expression:
    """The tree of a filter. Raises `BadFilter`, and nothing else, whatever the text."""
    tokens = tokenize(text)
    if tokens[0].kind == "end":
        raise BadFilter("the filter is empty; to match every event, give none", text, 0)
    try:
        return _Parser(tokens).whole_filter()
    except Mistake as mistake:
        raise BadFilter(mistake.reason, text, mistake.token.position) from None


class _Parser:
    def __init__(self, tokens: list[FilterToken]) -> None:
        self._tokens = iter(tokens)
        self._previous = tokens[-1]
        self._next = next(self._tokens)
        self._depth = 0

    def whole_filter(self) -> Expression:
        phrase = self._disjunction()
        self._expect("end", "an operator or the end of the filter")
        check_condition(phrase)
        return phrase.tree

    def _disjunction(self) -> Phrase:
        return self._junction("OR", Or, self._conjunction)

    def _conjunction(self) -> Phrase:
        return self._junction("AND", And, self._negation)

    def _junction(self, keyword: str, node: type[And | Or], rule: Callable[[], Phrase]) -> Phrase:
        phrases = [rule()]
        while self._accept(keyword):
            phrases.append(rule())
        if len(phrases) == 1:
            return phrases[0]
        operands: list[Expression] = []
        for phrase in phrases:
            check_condition(phrase)
            operands += phrase.tree.operands if isinstance(phrase.tree, node) else [phrase.tree]
        return Phrase(node(tuple(operands)), phrases[0].start)

    def _negation(self) -> Phrase:
        if keyword := self._accept("NOT"):
            operand = self._nested(self._negation)
            check_condition(operand)
            return Phrase(Not(operand.tree), keyword)
        return self._test()

    def _test(self) -> Phrase:
        left = self._sum()
        if operator := self._accept(*COMPARISONS):
            return Phrase(self._comparison(left, operator), left.start)
        if self._accept("IS"):
            negated, tree = self._accept("NOT"), self._is_null(left)
        else:
            negated = self._accept("NOT")
            if self._accept("BETWEEN"):
                tree = self._between(left)
            elif self._accept("IN"):
                tree = self._in(left)
            elif self._accept("LIKE"):
                tree = self._like(left)
            elif negated:
                raise self._unexpected("BETWEEN, IN or LIKE")
            else:
                return left
        return Phrase(Not(tree) if negated else tree, left.start)

    def _comparison(self, left: Phrase, operator: FilterToken) -> Expression:
        right = self._sum()
        if another := self._accept(*COMPARISONS):
            raise chained_comparison(another)
        check_comparison(left, operator, right)
        if isinstance(left.tree, Literal) and not isinstance(right.tree, Literal):
            return Comparison(right.tree, _MIRRORED[operator.kind], left.tree)
        return Comparison(left.tree, operator.kind, right.tree)

    def _is_null(self, operand: Phrase) -> Expression:
        if self._next.leaf != Literal(None):
            raise self._unexpected("NULL")
        self._advance()
        check_quoting(operand)
        return IsNull(operand.tree)

    def _between(self, operand: Phrase) -> Expression:
        low = self._sum()
        self._expect("AND", "the AND of BETWEEN")
        high = self._sum()
        check_quoting(operand, low, high)
        return Between(operand.tree, low.tree, high.tree)

    def _in(self, operand: Phrase) -> Expression:
        self._expect("(", "'('")
        options = [self._sum()]
        while self._accept(","):
            options.append(self._sum())
        self._expect(")", "',' or ')'")
        check_quoting(operand, *options)
        return In(operand.tree, tuple(option.tree for option in options))

    def _like(self, operand: Phrase) -> Expression:
        start, text, escape = self._next, self._string("a pattern in quotes"), None
        if self._accept("ESCAPE") and len(escape := self._string("a character in quotes")) != 1:
            raise Mistake("ESCAPE takes exactly one character", self._previous)
        check_quoting(operand)
        try:
            return Like(operand.tree, LikePattern.parse(text, escape))
        except ValueError as error:
            raise Mistake(str(error), start) from None

    def _sum(self) -> Phrase:
        return self._chain(("+", "-"), self._product)

    def _product(self) -> Phrase:
        return self._chain(("*", "/"), self._factor)

    def _chain(self, symbols: tuple[str, str], rule: Callable[[], Phrase]) -> Phrase:
        first, steps = rule(), []
        while operator := self._accept(*symbols):
            steps.append((operator.kind, rule()))
        return _arithmetic(first, steps) if steps else first

    def _factor(self) -> Phrase:
        if sign := self._accept("+", "-"):
            return _arithmetic(Phrase(Literal(0), sign), [(sign.kind, self._nested(self._factor))])
        if opening := self._accept("("):
            inner = self._nested(self._disjunction)
            if self._next.kind == "end":
                raise Mistake("this ( is never closed", opening)
            self._expect(")", "an operator or ')'")
            return inner
        if (leaf := self._next.leaf) is None:
            raise missing_value(self._next, self._previous)
        return Phrase(leaf, self._advance())

    def _string(self, expected: str) -> str:
        match self._next.leaf:
            case Literal(str(string)):
                self._advance()
                return string
        raise self._unexpected(expected)

    def _nested(self, rule: Callable[[], Phrase]) -> Phrase:
        if self._depth == MAX_DEPTH:
            raise Mistake(f"the filter is nested more than {MAX_DEPTH} deep", self._previous)
        self._depth += 1
        phrase = rule()
        self._depth -= 1
        return phrase

    def _advance(self) -> FilterToken:
        self._previous, self._next = self._next, next(self._tokens, self._next)
        return self._previous

    def _accept(self, *kinds: str) -> FilterToken | None:
        return self._advance() if self._next.kind in kinds else None

    def _expect(self, kind: str, expected: str) -> None:
        if not self._accept(kind):
            raise self._unexpected(expected)

    def _unexpected(self, expected: str) -> Mistake:
        return unexpected(self._next, self._previous, expected)


def _arithmetic(first: Phrase, steps: list[tuple[str, Phrase]]) -> Phrase:
    for operand in [first, *(operand for _, operand in steps)]:
        check_operand(operand)
    tree = Arithmetic(first.tree, tuple((symbol, operand.tree) for symbol, operand in steps))
    return Phrase(_constant(tree) or tree, first.start)


def _constant(tree: Arithmetic) -> Literal | None:
    """The result of `tree`, if that is the same for every event and a literal can hold it."""
    if not isinstance(tree.first, Literal):
        return None
    result = tree.first.value
    for symbol, operand in tree.steps:
        if not isinstance(operand, Literal):
            return None
        result = calculate(result, symbol, operand.value)
    if isinstance(result, float | Decimal) and math.isinf(result):
        return None
    return Literal(constant_of(result) if isinstance(result, Decimal) else result)
