"""Deciding whether a history is linearizable, for any sequential model.

A history is linearizable if its operations can be put in one order that the model allows, in which
an operation that returned before another was called comes first. An operation whose outcome is
unknown may go anywhere after its call, or be left out.

The search is Wing and Gong's: take any operation that may come next, and backtrack if the model
refuses. As in Lowe's version, it never visits the same state with the same operations left twice.
Four more rules shorten it:

- A read that is possible now is placed now, and no alternative is tried.
- An order is dropped as soon as the model sees that it shuts out an operation.
- Operations of unknown outcome are put off, and only those that the model finds useful are tried.
- A point is skipped if it was reached before with only some of the same unknown operations spent.

Every rule only leaves orders out. A history passes only when a whole order has been found, each
step of which the model allowed.

Remembering which unknown operations are spent would multiply the points by every way of spending
them. So the search at first lets an unknown operation happen again. If even so there is no order,
the history is refuted. If the order that it finds repeats some operations, it starts over, and
allows those only once.
"""

import abc
import bisect
import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ringway.testing.deliveries import Fault
from ringway_overlay.errors import BadInput

DEFAULT_BUDGET = 1_000_000  # steps of a search, which bound both its time and its memory
# Before the search places an unknown operation, it tries to do without, by reordering about this
# many of the last known ones. This should exceed the number of concurrent callers.
UNKNOWN_COST = 20
SHOWN = 12  # how many operations each part of a fault's description lists

State = TypeVar("State", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Operation:
    """One call. Its outcome is unknown, and its `output` means nothing, if it has not `returned`.

    `called` and `returned` are readings of one counter. Equal readings count as concurrent.
    """

    input: Any
    output: Any
    called: float
    returned: float = math.inf
    note: str = ""  # for a fault's description, such as who called and when

    def __post_init__(self) -> None:
        if not self.called <= self.returned:
            raise BadInput(f"an operation returns after it is called, unlike {self}")

    @property
    def is_known(self) -> bool:
        return self.returned != math.inf

    def __str__(self) -> str:
        outcome = repr(self.output) if self.is_known else "unknown"
        return f"{self.input!r} -> {outcome} ({self.note or f'{self.called} to {self.returned}'})"


class SequentialModel(abc.ABC, Generic[State]):
    """How an object behaves when it gets one call at a time. States are immutable and hashable."""

    @abc.abstractmethod
    def initial(self) -> State: ...

    @abc.abstractmethod
    def step(self, state: State, operation: Operation) -> Iterable[State]:
        """Each state that the operation may leave, or none if its output is impossible here."""

    def keys(self, operation: Operation) -> Iterable[Hashable]:
        """The independent parts of the object that the operation uses. By default there is one."""
        return (None,)

    def is_read(self, operation: Operation) -> bool:
        """Whether the operation, once it can leave a state as it is, can change no later state."""
        return False

    def worth_trying(
        self, state: State, ready: Sequence[Operation], unknown: Sequence[Operation]
    ) -> Iterable[Operation]:
        """Which of the `unknown` operations may be needed next, before those that are `ready`.

        Of several with equal inputs, the first is enough.
        """
        inputs = [operation.input for operation in unknown]
        return [each for n, each in enumerate(unknown) if inputs.index(each.input) == n]

    def shut_out(
        self, state: State, last: Operation, ready: Sequence[Operation]
    ) -> Operation | None:
        """An unplaced operation that `last`, by leaving this state, has ruled out for good."""
        return None

    def describe(self, state: State) -> str:
        return repr(state)


def check_linearizable(
    model: SequentialModel[Any], operations: Iterable[Operation], *, budget: int = DEFAULT_BUDGET
) -> list[Fault]:
    """No faults if the history is linearizable.

    Each group of keys that operations join is searched alone, for up to `budget` steps. Its fault
    is `unordered` if no order exists, and `undecided` if the steps ran out.
    """
    searches = (_OrderSearch(model, part, budget) for part in _partition(model, list(operations)))
    return [fault for search in searches if (fault := search.run())]


def _partition(
    model: SequentialModel[Any], operations: list[Operation]
) -> Iterable[list[Operation]]:
    """The smallest groups of which no two share a key, by union-find."""
    parents: dict[Hashable, Hashable] = {}

    def root(key: Hashable) -> Hashable:
        while (parent := parents.setdefault(key, key)) != key:
            parents[key] = parents[parent]
            key = parents[key]
        return key

    spans = [list(model.keys(operation)) for operation in operations]
    if not all(spans):  # such an operation could not be checked in any one group
        return [operations]
    for first, *others in spans:
        for other in others:
            parents[root(other)] = root(first)
    groups = defaultdict(list)
    for operation, keys in zip(operations, spans, strict=True):
        groups[root(keys[0])].append(operation)
    return groups.values()


@dataclass(eq=False, slots=True)
class _SearchPoint:
    """The start of an order, and what is left to do after it."""

    state: Any
    ready: tuple[Operation, ...]  # the known operations that may come next, by their returns
    admitted: int  # how many known operations, by their calls, are placed or ready
    spent: int = 0  # a bit for each unknown operation that is placed
    barred: int = 0  # those of them that may not be placed again
    last: Operation | None = None
    before: "_SearchPoint | None" = None

    @property
    def placed(self) -> int:
        return self.admitted - len(self.ready)

    @property
    def progress(self) -> tuple[float, int]:
        return self.ready[0].returned, self.placed

    def backwards(self) -> Iterator[Operation]:
        point = self
        while point.last and point.before:
            yield point.last
            point = point.before


class _OrderSearch:
    def __init__(
        self, model: SequentialModel[Any], operations: list[Operation], budget: int
    ) -> None:
        by_call = sorted(operations, key=lambda operation: operation.called)
        self._model = model
        self._budget = budget
        self._only_once = 0  # a bit for each unknown operation that may not be repeated
        self._known = [each for each in by_call if each.is_known]
        unknown = [each for each in by_call if not each.is_known]
        self._bits = {each: 1 << n for n, each in enumerate(unknown)}

    def run(self) -> Fault | None:
        while not isinstance(end := self._search(), Fault):
            uses = Counter(end.backwards())
            if not (repeated := sum(bit for each, bit in self._bits.items() if uses[each] > 1)):
                return None
            self._only_once |= repeated
        return end

    def _search(self) -> _SearchPoint | Fault:
        furthest = _SearchPoint(self._model.initial(), *self._admit([], 0))
        visited: dict[Hashable, list[int]] = defaultdict(list)
        # A heap of points to visit, in batches: the lowest cost first, and of those the newest.
        agenda: list[tuple[int, int, Iterator[_SearchPoint]]] = [(0, 0, iter([furthest]))]
        serials = itertools.count(-1, -1)
        while agenda:
            cost, _, batch = agenda[0]
            if (point := next(batch, None)) is None:
                heapq.heappop(agenda)
                continue
            if not point.ready:
                return point
            self._budget -= 1
            if self._budget < 0:
                detail = f"the search ran out of steps, and had found {self._account(furthest)}"
                return Fault("undecided", detail)
            visits = visited[point.state, point.ready, point.admitted]
            if any(barred & point.barred == barred for barred in visits):
                continue
            visits.append(point.barred)
            furthest = max(furthest, point, key=lambda each: each.progress)
            if self._shut_out(point):
                continue
            if read := self._after_read(point):
                heapq.heappush(agenda, (cost - 1, next(serials), iter([read])))
                continue
            heapq.heappush(agenda, (cost - 1, next(serials), self._after_known(point)))
            heapq.heappush(agenda, (cost + UNKNOWN_COST, next(serials), self._after_unknown(point)))
        return Fault("unordered", f"there is {self._account(furthest)}")

    def _after_read(self, point: _SearchPoint) -> _SearchPoint | None:
        for operation in filter(self._model.is_read, point.ready):
            if point.state in self._model.step(point.state, operation):
                return self._placing(point, operation, point.state)
        return None

    def _after_known(self, point: _SearchPoint) -> Iterator[_SearchPoint]:
        for operation in point.ready:
            for after in self._model.step(point.state, operation):
                yield self._placing(point, operation, after)

    def _after_unknown(self, point: _SearchPoint) -> Iterator[_SearchPoint]:
        unknown = [
            operation
            for operation, bit in self._bits.items()
            if operation.called <= point.ready[0].returned and not point.barred & bit
        ]
        unknown.sort(key=lambda operation: bool(point.spent & self._bits[operation]))
        useful = self._model.worth_trying(point.state, point.ready, unknown)
        for operation in filter(set(unknown).__contains__, useful):
            spent, barred = (bits | self._bits[operation] for bits in (point.spent, point.barred))
            for after in self._model.step(point.state, operation):
                yield _SearchPoint(
                    after, point.ready, point.admitted, spent, barred, operation, point
                )

    def _shut_out(self, point: _SearchPoint) -> Operation | None:
        return point.last and self._model.shut_out(point.state, point.last, point.ready)

    def _placing(self, point: _SearchPoint, operation: Operation, after: Any) -> _SearchPoint:
        others = [each for each in point.ready if each is not operation]
        ready, admitted = self._admit(others, point.admitted)
        barred = point.barred & self._only_once
        return _SearchPoint(after, ready, admitted, point.spent, barred, operation, point)

    def _admit(self, ready: list[Operation], admitted: int) -> tuple[tuple[Operation, ...], int]:
        """Add the operations that were called before any that is not yet placed returned."""
        while admitted < len(self._known):
            if ready and ready[0].returned < self._known[admitted].called:
                break
            bisect.insort(ready, self._known[admitted], key=lambda operation: operation.returned)
            admitted += 1
        return tuple(ready), admitted

    def _account(self, point: _SearchPoint) -> str:
        stuck = self._shut_out(point) or point.ready[0]
        concurrent = [each for each in point.ready if each is not stuck]
        lead_up = list(itertools.islice(point.backwards(), SHOWN))[::-1]
        lines = [
            f"no place for {stuck}",
            f"  The furthest order has {point.placed} of the {len(self._known)} known operations.",
        ]
        for title, operations in ("It ends with", lead_up), ("Also unplaced", concurrent[:SHOWN]):
            if operations:
                lines += [f"  {title}:", *(f"    {each}" for each in operations)]
        return "\n".join([*lines, f"  The state is then {self._model.describe(point.state)}"])
