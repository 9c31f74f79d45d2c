"""What a bucket's history says before any search, by which the search skips hopeless orders.

A revision is **named** if some output shows that a change had it. Named revisions fix the order of
most writes. A delete, an add or a write of unknown outcome was not told its revision: it either
made the next named revision, or an unnamed one, whose value nobody read.

Writes of unknown outcome are what makes a search slow, since any subset of them may have happened.
But if an order exists, then one exists in which each of them is needed: it makes a named revision,
it explains a `LockLost`, or the next operation on one of its keys would go differently without it.
`worth_trying` offers only those.

Nothing here can make a history pass. The model checks each output in the order that is found.
"""

import bisect
import enum
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

from ringway.table.errors import Changed, LockLost
from ringway.testing.linearizability.calls import BucketCall, number_in
from ringway.testing.linearizability.search import Operation
from ringway.testing.linearizability.watches import revision_returned, versions_shown


class KeyNeed(enum.Enum):
    """What an operation may need an unnamed write to have done to a key."""

    ABSENT = enum.auto()
    PRESENT = enum.auto()
    ANYTHING = enum.auto()


Need = KeyNeed | int  # a number is what an add must find
EITHER = (KeyNeed.ABSENT, KeyNeed.PRESENT)


class BucketEvidence:
    def __init__(self, operations: Sequence[Operation], keys: Sequence[str]) -> None:
        known = sorted((each for each in operations if each.is_known), key=lambda o: o.called)
        unknown = [each for each in operations if not each.is_known]
        self.witnesses: dict[int, Operation] = {}  # the first to return each named revision
        self._written: dict[int, set[str]] = defaultdict(set)
        self._values: dict[int, dict[str, bytes | None]] = defaultdict(dict)
        self._acknowledged: set[int] = set()
        self._refused: dict[str, set[int]] = defaultdict(set)  # fences, by lock
        for operation in sorted(known, key=lambda operation: operation.returned):
            self._learn(operation)
        self._named = sorted(self.witnesses)
        # A condition of unknown outcome may guess a revision that no output shows.
        self.guessed = {r for each in unknown for r in each.input.conditions.values() if r}
        self.guessed -= self.witnesses.keys()

        calls = [operation.input for operation in operations]
        self.rising_counters = {call.key for call in calls if call.method == "add"}
        self.rising_counters -= {k for call in calls if call.amount <= 0 for k in call.written}
        self._totals_seen = {
            pair: revision
            for revision, values in self._values.items()
            for pair in values.items()
            if pair[0] in self.rising_counters
        }

        is_watched = any(each.input.method == "watch" for each in known)
        self._needs = {each: _needs_of(each, keys, is_watched) for each in known}
        self._users: dict[str, list[Operation]] = defaultdict(list)  # by their calls
        for operation, needs in self._needs.items():
            for key in needs:
                self._users[key].append(operation)
        self._writes: dict[str, list[int]] = defaultdict(list)
        for revision in self._named:
            for key in self._written[revision]:
                self._writes[key].append(revision)

        self._makers: dict[int, list[Operation]] = {}
        self._reserved: dict[Operation, int] = {}
        self._makers_needs: dict[str, list[tuple[int, Need]]] = defaultdict(list)
        self._assign_revisions(known, unknown)
        self._dependants: dict[str, list[Operation]] = defaultdict(list)
        for operation in unknown:
            for key in dict.fromkeys([*operation.input.conditions, *operation.input.written]):
                self._dependants[key].append(operation)
        self._kinds = {each: self._kind_of(each) for each in unknown}

    def _learn(self, operation: Operation) -> None:
        call, output = operation.input, operation.output
        named = []
        for key, value, revision in versions_shown(operation):
            self._values[revision].setdefault(key, value)
            named.append((key, revision))
        if isinstance(output, Changed):
            named.append((output.key, output.revision))
        elif isinstance(output, LockLost):
            if call.token:
                self._refused[call.token.lock].add(call.token.fence)
        else:
            named += call.conditions.items()
        for key, revision in named:
            if revision:
                self.witnesses.setdefault(revision, operation)
                self._written[revision].add(key)
        if returned := revision_returned(operation):
            self.witnesses.setdefault(returned, operation)
            if any(value is not None for value in call.changes.values()):
                self._acknowledged.add(returned)

    def _assign_revisions(self, known: list[Operation], unknown: list[Operation]) -> None:
        """Find the unknown writes that may have made each revision that no write returned."""
        totals = {(each.input.key, each.output) for each in known if each.input.method == "add"}
        for revision in self._named:
            if revision in self._acknowledged:
                continue
            values = self._values[revision]
            makers = self._makers[revision] = [o for o in unknown if self._may_make(o, revision)]
            needs_a_maker = any(
                value is not None and (key, number_in(value)) not in totals
                for key, value in values.items()
            )
            if needs_a_maker and len(makers) == 1:
                self._reserved.setdefault(makers[0], revision)
            needs = (need for each in makers for need in _needs_to_make(each.input, values))
            for key, need in dict.fromkeys(needs):
                self._makers_needs[key].append((revision, need))

    def _may_make(self, operation: Operation, revision: int) -> bool:
        call = operation.input
        if not call.written or self.witnesses[revision].returned < operation.called:
            return False
        if call.method == "add":
            return self._written[revision] <= {call.key}
        return self.fits(revision, call.changes)

    def _kind_of(self, operation: Operation) -> Hashable:
        """Equal for unknown operations that differ only in values that nobody read."""
        call = operation.input
        if operation in self._reserved:
            return operation
        if any(operation in makers for makers in self._makers.values()):
            changes: list[Hashable] = list(call.changes.items())
        else:
            changes = [(key, unread(value)) for key, value in call.changes.items()]
        return (call.method, call.key, *changes, *call.conditions.items(), call.amount, call.token)

    def next_named(self, revision: int) -> int | None:
        index = bisect.bisect(self._named, revision)
        return self._named[index] if index < len(self._named) else None

    def fits(self, revision: int, changes: Mapping[str, bytes | None]) -> bool:
        """Whether these changes agree with all that was seen of a named revision."""
        values = self._values[revision]
        return self._written[revision] <= changes.keys() and values.items() <= changes.items()

    def revisions_for(
        self, operation: Operation, changes: Mapping[str, bytes | None], present: int
    ) -> Iterator[int]:
        """The revisions to try for a write that was not told its own."""
        due, reserved = self.next_named(present), self._reserved.get(operation)
        if operation.input.method == "add":  # a rising counter has each total only once
            reserved = self._totals_seen.get(next(iter(changes.items())), reserved)
        if due in self._makers and reserved in (None, due) and self.fits(due, changes):
            yield due
        if reserved is None:
            # The lowest leaves most room. Another differs only in whether it meets a guess.
            unnamed = {present + 1, *self.guessed, *(guess + 1 for guess in self.guessed)}
            yield from sorted(r for r in unnamed if present < r < (due or math.inf))

    def worth_trying(
        self,
        ready: Sequence[Operation],
        unknown: Sequence[Operation],
        revision: int,
        value_of: Callable[[str], bytes | None],
        fences: Mapping[str, int],
    ) -> Iterator[Operation]:
        due = self.next_named(revision)
        makers = self._makers.get(due or 0, ())
        has_room = due != revision + 1
        needs: dict[str, set[Need]] = {}

        def is_needed(call: BucketCall, key: str) -> bool:
            if key not in needs:
                needs[key] = {*self._upcoming_needs(key, ready, revision, fences)}
            return any(_may_meet(need, value_of(key), call, key) for need in needs[key])

        tried = set()
        # The maker of a named revision goes first, as some write must make it.
        for operation in sorted(unknown, key=lambda each: each not in makers):
            call = operation.input
            if self._kinds[operation] in tried:
                continue
            tried.add(self._kinds[operation])
            may_be_unnamed = has_room and operation not in self._reserved
            if (
                operation in makers
                or self._explains_refusal(call, fences)
                or (may_be_unnamed and any(is_needed(call, key) for key in call.written))
            ):
                yield operation

    def _explains_refusal(self, call: BucketCall, fences: Mapping[str, int]) -> bool:
        if call.token is None:
            return False
        lock, fence = call.token
        return any(fences.get(lock, -math.inf) <= each < fence for each in self._refused[lock])

    def _upcoming_needs(
        self, key: str, ready: Sequence[Operation], revision: int, fences: Mapping[str, int]
    ) -> Iterator[Need]:
        """The needs of every operation that may be the next to use the key."""
        users = self._users[key]
        later = bisect.bisect(users, ready[0].returned, key=lambda operation: operation.called)
        horizon = math.inf  # by when a known operation has used the key
        waiting = (users[index] for index in range(later, len(users)))
        for operation in itertools.chain(ready, waiting):
            if operation.called > horizon:
                break
            if key in self._needs[operation]:
                horizon = min(horizon, operation.returned)
                yield from self._needs[operation][key]

        writes, needs = self._writes[key], self._makers_needs[key]
        index = bisect.bisect(writes, revision)
        overwritten = writes[index] if index < len(writes) else math.inf
        first, last = (bisect.bisect(needs, r, key=lambda n: n[0]) for r in (revision, overwritten))
        yield from (need for _, need in needs[first:last])

        for operation in self._dependants[key]:
            call = operation.input
            if operation.called > horizon:
                continue
            if call.conditions.get(key) in self.guessed or self._explains_refusal(call, fences):
                yield KeyNeed.ANYTHING
            elif call.conditions.get(key) == 0 and call.written != [key]:
                yield KeyNeed.ABSENT


def unread(value: bytes | None) -> bytes | None:
    """All that matters of a value that nobody read: whether it exists, and what `add` finds."""
    return value if number_in(value) is not None else b""


def _needs_of(
    operation: Operation, keys: Sequence[str], is_watched: bool
) -> dict[str, tuple[Need, ...]]:
    """Each key that a known operation uses, with what it needs of unnamed writes to that key."""
    call, output = operation.input, operation.output
    if isinstance(output, LockLost) or call.method == "watch":
        return {}
    if isinstance(output, Changed):
        return {output.key: () if output.revision else (KeyNeed.ABSENT,)}
    if call.method in ("get", "list"):
        asked = [call.key] if call.method == "get" else [k for k in keys if k.startswith(call.key)]
        found = {version.key for version in output}
        return {key: () if key in found else (KeyNeed.ABSENT,) for key in asked}
    if call.method == "add":
        return {call.key: (output - call.amount,)}
    if call.method == "delete":
        needs: dict[str, tuple[Need, ...]] = {
            call.key: (KeyNeed.PRESENT if output else KeyNeed.ABSENT,)
        }
    else:
        # Whether a commit's delete found a value shows to a watcher, or if it only deletes.
        shows = is_watched or all(value is None for value in call.changes.values())
        needs = {k: EITHER if shows and v is None else () for k, v in call.changes.items()}
    return needs | {k: () if r else (KeyNeed.ABSENT,) for k, r in call.conditions.items()}


def _needs_to_make(
    call: BucketCall, values: Mapping[str, bytes | None]
) -> Iterable[tuple[str, Need]]:
    """What an unknown write needs, in order to make a revision that has these values."""
    if call.method == "add":
        total = number_in(values.get(call.key, b""))
        return [(call.key, KeyNeed.ANYTHING if total is None else total - call.amount)]
    deleted = [key for key, value in call.changes.items() if value is None]
    absent = [(key, KeyNeed.ABSENT) for key, revision in call.conditions.items() if not revision]
    return [*absent, *itertools.product(deleted, EITHER)]


def _may_meet(need: Need, value: bytes | None, call: BucketCall, key: str) -> bool:
    """Whether a write is a step from a key's value towards a need which that value fails."""
    deletes = call.method != "add" and call.changes[key] is None
    match need:
        case KeyNeed.ABSENT:
            return value is not None and deletes
        case KeyNeed.PRESENT:
            return value is None and not deletes
        case KeyNeed.ANYTHING:
            return True
    writes_number = call.method == "add" or number_in(call.changes[key]) is not None
    return number_in(value) != need and writes_number
