"""Cuts a filter into tokens."""

import math
import re
from decimal import Decimal
from typing import NamedTuple

from ringway.content.errors import BadFilter, brief

from .numbers import Number, constant_of, is_operand
from .syntax import Attribute, Key, Literal
from .times import read_instant

MAX_LENGTH = 32_768  # characters of a filter
MAX_NAME_PARTS = 32  # keys in one name, such as the three of a.b[0]

KEYWORDS = frozenset({"AND", "BETWEEN", "ESCAPE", "IN", "IS", "LIKE", "NOT", "OR"})
_CONSTANTS = {"TRUE": True, "FALSE": False, "NULL": None}
_SYNONYMS = {"==": "=", "!=": "<>"}

_NAME_PART = r"(?!\d)[\w$]+|\[(?:[^\]]|\]\])++\]"
_POSITION = r"\[[0-9]{1,9}\](?!\])"
_STRING = r"""'(?:[^']|'')*+'|"(?:[^"]|"")*+\""""
_STEP = re.compile(rf"(?:^|\.)({_NAME_PART})|({_POSITION})")
_TOKEN = re.compile(
    rf"""
      (?P<string> {_STRING} )
    | (?P<time>   (?ai:TIMESTAMP|DATE) \s* (?P<iso>{_STRING}) )
    | (?P<keyword> (?ai:{"|".join(sorted(KEYWORDS))}) (?=\[) )
    | (?P<number> (?:[0-9]+\.?[0-9]*|\.[0-9]+) (?:[eE][-+]?[0-9]+)? )
    | (?P<name>   (?:{_NAME_PART}) (?:\.(?:{_NAME_PART})|{_POSITION})* )
    | (?P<symbol> <> | [<>=!]= | [-+*/<>=(),] )
    """,
    re.VERBOSE,
)
_NOT_SPACE = re.compile(r"\S")
_SURROGATE = re.compile(r"[\ud800-\udfff]")

# These would be cut into valid tokens that mean something else, so they are looked for first.
_TRAPS = {
    r"--|/\*": "a filter cannot hold comments",
    r"===|=<|=>|!==": "the comparisons are =, <>, <, <=, > and >=",
    r"\d{4}-\d\d-\d\d": "a time goes in quotes: TIMESTAMP '2026-01-02T03:04:05Z'",
}
_ANY_TRAP = re.compile("|".join(_TRAPS))

# What people mean by text that starts no token.
_STRAYS = {
    r"&": "write AND in place of && or &",
    r"\|": "write OR in place of || or |",
    r"!": "write NOT in place of !",
    r"[\u2018-\u201f]": "this is a typographic quote; write a straight one: '",
    r"`": "quote a name with [brackets], and a string with 'single quotes'",
    r"['\"]": "this string is never closed; a quote inside a string is written twice: 'it''s'",
    r"\[\]": "a name cannot be empty",
    r"\[": "this [ is never closed",
    r"%": "there is no % operator; a LIKE pattern goes in quotes: 'abc%'",
    r"~": "there are no regular expressions; use LIKE",
    r"\.": "a dot must stand between two names, as in at.depth or at.[2nd try]",
}


class FilterToken(NamedTuple):
    kind: str  # "literal", "name", "end", a symbol, or a keyword in capitals
    source: str
    position: int
    leaf: Literal | Attribute | None = None  # what a literal or a name stands for


def tokenize(text: str) -> list[FilterToken]:
    """The tokens of `text`, followed by an "end" token."""
    if len(text) > MAX_LENGTH:
        raise BadFilter(f"the filter is longer than {MAX_LENGTH} characters", text, MAX_LENGTH)
    if surrogate := _SURROGATE.search(text):
        raise BadFilter("this is not valid Unicode", text, surrogate.start())

    tokens = []
    position = 0
    while start := _NOT_SPACE.search(text, position):
        token = _token_at(text, start.start())
        tokens.append(token)
        position = token.position + len(token.source)
    return [*tokens, FilterToken("end", "", position)]


def _token_at(text: str, position: int) -> FilterToken:
    found = _TOKEN.match(text, position)
    if found is None or _ANY_TRAP.match(text, position):
        raise BadFilter(_explain(text[position:]), text, position)
    source = found[0]
    match found.lastgroup:
        case "string":
            return FilterToken("literal", source, position, Literal(_unquote(source)))
        case "number":
            return _number(found)
        case "time":
            return _time(found)
        case "name" | "keyword":
            return _word(found)
        case _:
            return FilterToken(_SYNONYMS.get(source, source), source, position)


def _number(found: re.Match[str]) -> FilterToken:
    source, text, position = found[0], found.string, found.start()
    if re.match(r"[\w.]", text[found.end() : found.end() + 1]):
        reason = "this is not a number; a string goes in 'quotes', and such a name in [brackets]"
        raise BadFilter(reason, text, position)
    nearest = float(source)
    number: Number = nearest
    if source.isdigit() and math.isfinite(nearest):
        number = int(source.lstrip("0") or "0")  # int() limits digits, and counts leading zeros
    elif 0 < nearest < math.inf:  # so its exponent is one that a Decimal takes
        number = constant_of(Decimal(source))
    if math.isinf(nearest) or not is_operand(number):
        raise BadFilter("this number is too large", text, position)
    return FilterToken("literal", source, position, Literal(number))


def _time(found: re.Match[str]) -> FilterToken:
    if (instant := read_instant(_unquote(found["iso"]))) is None:
        reason = "this is no time in ISO 8601, such as '2026-01-02' or '2026-01-02T03:04:05+01:00'"
        raise BadFilter(reason, found.string, found.start("iso"))
    return FilterToken("literal", found[0], found.start(), Literal(instant))


def _word(found: re.Match[str]) -> FilterToken:
    source, text, position = found[0], found.string, found.start()
    word = source.upper() if source.isascii() else source  # a dotless i must not spell IN
    if word in KEYWORDS:
        return FilterToken(word, source, position)
    if word in _CONSTANTS:
        return FilterToken("literal", source, position, Literal(_CONSTANTS[word]))
    parts = _STEP.findall(source)
    if len(parts) > MAX_NAME_PARTS:
        raise BadFilter(f"this name has more than {MAX_NAME_PARTS} parts", text, position)
    return FilterToken("name", source, position, Attribute(tuple(_key(*part) for part in parts)))


def _key(name: str, position: str) -> Key:
    if position:
        return int(position[1:-1])
    return _unquote(name) if name.startswith("[") else name


def _unquote(source: str) -> str:
    closer = source[-1]
    return source[1:-1].replace(closer * 2, closer)


def _explain(rest: str) -> str:
    for mistake, reason in (_TRAPS | _STRAYS).items():
        if re.match(mistake, rest):
            return reason
    return f"unexpected character '{brief(rest[0])}'"
