"""Turns a syntax tree into closures that evaluate it on an event's attributes.

Logic has three values: True, False, and None for UNKNOWN. Every node is evaluated at most once an
event, and none can raise. Most filters test a name against constants, so those shapes have
closures of their own; they are shortcuts, and give what the general ones would.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias, assert_never

from .like import LikePattern
from .numbers import calculate
from .syntax import (
    And,
    Arithmetic,
    Attribute,
    Between,
    Comparison,
    Expression,
    In,
    IsNull,
    Key,
    Like,
    Literal,
    Not,
    Or,
    Path,
)
from .values import COMPARISONS, READINGS, Reading, Scalar, Truth, Value, as_is, compare, value_of

Attributes: TypeAlias = Mapping[str, Any]
Evaluator: TypeAlias = Callable[[Attributes], Value]
Condition: TypeAlias = Callable[[Attributes], Truth]

_COMPARABLE_AS_THEY_ARE: dict[type, tuple[type, ...]] = {
    bool: (bool,),
    int: (int, float),
    float: (int, float),
    str: (str,),
}


def compile_condition(tree: Expression) -> Condition:
    """A function that gives the truth of `tree`. Anything but a boolean is UNKNOWN."""
    match tree:
        case Comparison(Attribute((str(name),)), symbol, Literal(constant)) if constant is not None:
            return _name_against_constant(name, symbol, constant)
        case Comparison(left, symbol, right):
            return _comparison(_compile(left), symbol, _compile(right))
        case Between(operand, low, high):
            return _between(_compile(operand), _compile(low), _compile(high))
        case In(operand, options):
            return _in(_compile(operand), options)
        case Like(operand, pattern):
            return _like(_compile(operand), pattern)
        case IsNull(operand):
            return _is_null(_compile(operand))
        case Not(operand):
            return _not(compile_condition(operand))
        case And(operands):
            return _junction(map(compile_condition, operands), decisive=False)
        case Or(operands):
            return _junction(map(compile_condition, operands), decisive=True)
        case Literal() | Attribute() | Arithmetic():
            return compile_condition(Comparison(tree, "=", Literal(True)))
        case _:
            assert_never(tree)


def _compile(tree: Expression) -> Evaluator:
    match tree:
        case Literal(constant):
            return lambda attributes: constant
        case Attribute((str(name),)):
            return lambda attributes: value_of(attributes.get(name))
        case Attribute(path):
            return _nested_attribute(path)
        case Arithmetic(first, steps):
            return _arithmetic(_compile(first), [(s, _compile(operand)) for s, operand in steps])
        case _:
            return compile_condition(tree)


def _nested_attribute(path: Path) -> Evaluator:
    def evaluate(attributes: Attributes) -> Value:
        held: object = attributes
        for key in path:
            held = look_into(held, key)
        return value_of(held)

    return evaluate


def look_into(held: object, key: Key) -> object:
    """What a map holds under a name, or a list at a position. Anything else holds nothing."""
    if not isinstance(key, str):
        if type(held) is list or type(held) is tuple:
            return held[key] if key < len(held) else None
        return None
    if type(held) is dict:
        return held.get(key)
    with suppress(Exception):  # a foreign map runs its own code, and matching never raises
        if isinstance(held, Mapping):
            return held.get(key)
    return None


def _arithmetic(first: Evaluator, steps: list[tuple[str, Evaluator]]) -> Evaluator:
    def evaluate(attributes: Attributes) -> Value:
        result = first(attributes)
        for symbol, operand in steps:
            result = calculate(result, symbol, operand(attributes))
        return result

    return evaluate


def _name_against_constant(name: str, symbol: str, constant: Scalar) -> Condition:
    holds = COMPARISONS[symbol]
    comparable = _COMPARABLE_AS_THEY_ARE.get(type(constant), ())

    def test(attributes: Attributes) -> Truth:
        held = attributes.get(name)
        if type(held) in comparable and held == held:  # only NaN differs from itself
            return holds(held, constant)
        return None if held is None else compare(value_of(held), symbol, constant)

    return test


def _comparison(left: Evaluator, symbol: str, right: Evaluator) -> Condition:
    return lambda attributes: compare(left(attributes), symbol, right(attributes))


def _between(operand: Evaluator, low: Evaluator, high: Evaluator) -> Condition:
    def test(attributes: Attributes) -> Truth:
        value = operand(attributes)
        above = compare(value, ">=", low(attributes))
        if above is False:
            return False
        below = compare(value, "<=", high(attributes))
        return above if below else below

    return test


class _Constants:
    """The constants of an `IN` list, in sets, so that their number does not slow a test."""

    def __init__(self, constants: Iterable[Scalar | None]) -> None:
        self._by_type: defaultdict[type, list[Scalar | None]] = defaultdict(list)
        for constant in constants:
            self._by_type[type(constant)].append(constant)
        self._beside: dict[type, tuple[dict[Reading, set[Value]], Truth]] = {}

    def include(self, value: Value) -> Truth:
        sets, result = self._beside.get(type(value)) or self._read_beside(type(value))
        for read, constants in sets.items():
            if (reading := value if read is as_is else read(value)) is None:
                result = None
            elif reading in constants:
                return True
        return result

    def _read_beside(self, kind: type) -> tuple[dict[Reading, set[Value]], Truth]:
        """The constants, by how such a value is read beside them, and the truth of a miss."""
        sets: dict[Reading, set[Value]] = {}
        on_a_miss: Truth = False
        for other, constants in self._by_type.items():
            if readings := READINGS.get((kind, other)):
                sets.setdefault(readings[0], set()).update(map(readings[1], constants))
            if not readings or None in sets[readings[0]]:
                on_a_miss = None
        self._beside[kind] = sets, on_a_miss
        return sets, on_a_miss


def _in(operand: Evaluator, options: tuple[Expression, ...]) -> Condition:
    constants = _Constants(option.value for option in options if isinstance(option, Literal))
    computed = [_compile(option) for option in options if not isinstance(option, Literal)]

    def test(attributes: Attributes) -> Truth:
        value = operand(attributes)
        if result := constants.include(value):
            return True
        for option in computed:
            equal = compare(value, "=", option(attributes))
            if equal:
                return True
            if equal is None:
                result = None
        return result

    return test


def _like(operand: Evaluator, pattern: LikePattern) -> Condition:
    fits = pattern.compile()
    return lambda attributes: fits(value) if type(value := operand(attributes)) is str else None


def _is_null(operand: Evaluator) -> Condition:
    return lambda attributes: operand(attributes) is None


def _not(operand: Condition) -> Condition:
    return lambda attributes: None if (truth := operand(attributes)) is None else not truth


def _junction(operands: Iterable[Condition], *, decisive: bool) -> Condition:
    """AND, which one FALSE decides, or OR, which one TRUE does."""
    conditions = tuple(operands)

    def test(attributes: Attributes) -> Truth:
        result: Truth = not decisive
        for condition in conditions:
            truth = condition(attributes)
            if truth is decisive:
                return decisive
            if truth is None:
                result = None
        return result

    return test
