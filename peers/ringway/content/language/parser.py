"""Parses a filter by recursive descent, and explains the mistakes that people commonly make.

The grammar, from the loosest binding to the tightest:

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
    except _Mistake as mistake:
        raise BadFilter(mistake.reason, text, mistake.token.position) from None


class _Phrase(NamedTuple):
    """An expression with its first token, which tells where it is and how it was spelled."""

    tree: Expression
    start: FilterToken


class _Mistake(Exception):
    """A fault at a token. The parser, which has the text, turns it into a `BadFilter`."""

    def __init__(self, reason: str, token: FilterToken) -> None:
        self.reason = reason
        self.token = token


class _Parser:
    """One method for each rule of the grammar, with one token of lookahead."""

    def __init__(self, tokens: list[FilterToken]) -> None:
        self._tokens = iter(tokens)
        self._previous = tokens[-1]
        self._next = next(self._tokens)
        self._depth = 0

    def whole_filter(self) -> Expression:
        phrase = self._disjunction()
        self._expect("end", "an operator or the end of the filter")
        _check_condition(phrase)
        return phrase.tree

    def _disjunction(self) -> _Phrase:
        return self._junction("OR", Or, self._conjunction)

    def _conjunction(self) -> _Phrase:
        return self._junction("AND", And, self._negation)

    def _junction(self, keyword: str, node: type[And | Or], rule: Callable[[], _Phrase]) -> _Phrase:
        phrases = [rule()]
        while self._accept(keyword):
            phrases.append(rule())
        if len(phrases) == 1:
            return phrases[0]
        operands: list[Expression] = []
        for phrase in phrases:
            _check_condition(phrase)
            operands += phrase.tree.operands if isinstance(phrase.tree, node) else [phrase.tree]
        return _Phrase(node(tuple(operands)), phrases[0].start)

    def _negation(self) -> _Phrase:
        if keyword := self._accept("NOT"):
            operand = self._nested(self._negation)
            _check_condition(operand)
            return _Phrase(Not(operand.tree), keyword)
        return self._test()

    def _test(self) -> _Phrase:
        left = self._sum()
        if operator := self._accept(*COMPARISONS):
            return _Phrase(self._comparison(left, operator), left.start)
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
        return _Phrase(Not(tree) if negated else tree, left.start)

    def _comparison(self, left: _Phrase, operator: FilterToken) -> Expression:
        right = self._sum()
        if another := self._accept(*COMPARISONS):
            raise _Mistake(
                "comparisons do not chain; write a < x AND x < b, or use BETWEEN", another
            )
        _check_comparison(left, operator, right)
        if isinstance(left.tree, Literal) and not isinstance(right.tree, Literal):
            return Comparison(right.tree, _MIRRORED[operator.kind], left.tree)
        return Comparison(left.tree, operator.kind, right.tree)

    def _is_null(self, operand: _Phrase) -> Expression:
        if self._next.leaf != Literal(None):
            raise self._unexpected("NULL")
        self._advance()
        _check_quoting(operand)
        return IsNull(operand.tree)

    def _between(self, operand: _Phrase) -> Expression:
        low = self._sum()
        self._expect("AND", "the AND of BETWEEN")
        high = self._sum()
        _check_quoting(operand, low, high)
        return Between(operand.tree, low.tree, high.tree)

    def _in(self, operand: _Phrase) -> Expression:
        self._expect("(", "'('")
        options = [self._sum()]
        while self._accept(","):
            options.append(self._sum())
        self._expect(")", "',' or ')'")
        _check_quoting(operand, *options)
        return In(operand.tree, tuple(option.tree for option in options))

    def _like(self, operand: _Phrase) -> Expression:
        start, text, escape = self._next, self._string("a pattern in quotes"), None
        if self._accept("ESCAPE") and len(escape := self._string("a character in quotes")) != 1:
            raise _Mistake("ESCAPE takes exactly one character", self._previous)
        _check_quoting(operand)
        try:
            return Like(operand.tree, LikePattern.parse(text, escape))
        except ValueError as error:
            raise _Mistake(str(error), start) from None

    def _sum(self) -> _Phrase:
        return self._chain(("+", "-"), self._product)

    def _product(self) -> _Phrase:
        return self._chain(("*", "/"), self._factor)

    def _chain(self, symbols: tuple[str, str], rule: Callable[[], _Phrase]) -> _Phrase:
        first, steps = rule(), []
        while operator := self._accept(*symbols):
            steps.append((operator.kind, rule()))
        return _arithmetic(first, steps) if steps else first

    def _factor(self) -> _Phrase:
        if sign := self._accept("+", "-"):
            return _arithmetic(_Phrase(Literal(0), sign), [(sign.kind, self._nested(self._factor))])
        if opening := self._accept("("):
            inner = self._nested(self._disjunction)
            if self._next.kind == "end":
                raise _Mistake("this ( is never closed", opening)
            self._expect(")", "an operator or ')'")
            return inner
        if (leaf := self._next.leaf) is None:
            mistake = self._unexpected("a value")
            if self._next.kind in KEYWORDS:
                mistake.reason += f"; as a name, it is written [{self._next.source}]"
            raise mistake
        return _Phrase(leaf, self._advance())

    def _string(self, expected: str) -> str:
        match self._next.leaf:
            case Literal(str(string)):
                self._advance()
                return string
        raise self._unexpected(expected)

    def _nested(self, rule: Callable[[], _Phrase]) -> _Phrase:
        if self._depth == MAX_DEPTH:
            raise _Mistake(f"the filter is nested more than {MAX_DEPTH} deep", self._previous)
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

    def _unexpected(self, expected: str) -> _Mistake:
        """The mistake of finding the next token where the grammar wants `expected`."""
        token, hint = self._next, _hint(self._next, self._previous)
        found = "the end of the filter" if token.kind == "end" else f"'{brief(token.source)}'"
        return _Mistake(
            f"expected {expected}, found {found}" + (f"; {hint}" if hint else ""), token
        )


def _arithmetic(first: _Phrase, steps: list[tuple[str, _Phrase]]) -> _Phrase:
    for operand in [first, *(operand for _, operand in steps)]:
        _check_operand(operand)
    tree = Arithmetic(first.tree, tuple((symbol, operand.tree) for symbol, operand in steps))
    return _Phrase(_constant(tree) or tree, first.start)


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


def _check_condition(phrase: _Phrase) -> None:
    """Refuse a number or a string where only TRUE or FALSE can do anything."""
    _check_quoting(phrase)
    match phrase.tree:
        case Literal(bool() | None):
            pass
        case Literal() | Arithmetic():
            reason = "this is a value, not a condition; compare it with something"
            raise _Mistake(reason, phrase.start)


def _check_comparison(left: _Phrase, operator: FilterToken, right: _Phrase) -> None:
    """Refuse comparisons whose result cannot be what their author expects."""
    for side in (left, right):
        if operator.kind in ("=", "<>") and side.start.leaf == side.tree == Literal(None):
            test = "IS NULL" if operator.kind == "=" else "IS NOT NULL"
            raise _Mistake(f"a comparison with NULL is never true; write {test}", operator)
    _check_quoting(left, right)
    _check_quoting(right, left)


def _check_operand(phrase: _Phrase) -> None:
    """Refuse arithmetic on a time, which would be NULL for every event."""
    _check_quoting(phrase)
    if isinstance(phrase.tree, Literal) and isinstance(phrase.tree.value, Instant):
        raise _Mistake(
            "there is no arithmetic on times; write the time that you mean", phrase.start
        )


def _check_quoting(phrase: _Phrase, *others: _Phrase) -> None:
    """Refuse a "string" that meets only constants: it was meant as a name, as in standard SQL."""
    match phrase.tree:
        case Literal(str(string)) if phrase.start.source.startswith('"'):
            if all(isinstance(other.tree, Literal) for other in others):
                name = brief(string).replace("]", "]]")
                reason = (
                    f"double quotes make a string; to name an attribute, use brackets: [{name}]"
                )
                raise _Mistake(reason, phrase.start)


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
