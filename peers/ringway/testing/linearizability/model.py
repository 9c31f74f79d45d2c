"""A consistent bucket that gets one call at a time, starting empty.

Each change takes a higher revision than the last. A fenced call is refused if its token is below
the highest that the bucket has seen for that lock, and otherwise raises the highest token, even if
its condition then fails. So no call of one holder takes effect after a call of the next.

Every change advances the one revision of the bucket, so the keys are not independent: the model is
searched whole, and the revisions keep that search narrow.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ringway.table.errors import Changed, LockLost
from ringway.testing.linearizability.calls import BucketCall, KeyVersion, number_in
from ringway.testing.linearizability.ceilings import Ceilings, Quantity
from ringway.testing.linearizability.evidence import BucketEvidence, unread
from ringway.testing.linearizability.search import SHOWN, Operation, SequentialModel
from ringway.testing.linearizability.watches import RecordedWatch, versions_shown

UNNAMED = -1  # stands for any revision that nobody saw, so that more states are equal


class BucketState(NamedTuple):
    revision: int
    versions: tuple[KeyVersion, ...]  # of every key in order; an absent key is at revision 0
    fences: tuple[tuple[str, int], ...] = ()  # the highest for each lock


class BucketModel(SequentialModel[BucketState]):
    """The model for one history, which includes the sightings of these watches."""

    def __init__(
        self, operations: Sequence[Operation], watches: Sequence[RecordedWatch] = ()
    ) -> None:
        keys = set()
        for operation in operations:
            call = operation.input
            keys |= {call.key, *call.changes, *call.conditions}
            keys |= {version.key for version in versions_shown(operation)}
        self._places = {key: place for place, key in enumerate(sorted(keys))}
        self._evidence = BucketEvidence(operations, list(self._places))
        self._ceilings = Ceilings(operations)
        self._watches = [(watch, _by_revision(watch.seen)) for watch in watches]

    def initial(self) -> BucketState:
        return BucketState(0, tuple(KeyVersion(key, None, 0) for key in self._places))

    def step(self, state: BucketState, operation: Operation) -> Iterable[BucketState]:
        call, output = operation.input, operation.output
        if call.token:
            fences = dict(state.fences)
            if call.token.fence < fences.get(call.token.lock, call.token.fence):
                return [state] if isinstance(output, LockLost) else []
            fences[call.token.lock] = call.token.fence
            state = state._replace(fences=tuple(sorted(fences.items())))
        if isinstance(output, LockLost):
            return []
        failed = {
            (key, revision)
            for key, expected in call.conditions.items()
            if (revision := self._version(state, key).revision) != expected
        }
        if isinstance(output, Changed):
            return [state] if (output.key, output.revision) in failed else []
        if failed:
            return [] if operation.is_known else [state]
        if call.method in ("get", "list", "watch"):
            return [state] if not operation.is_known or self._shows(state, operation) else []
        return self._write(state, operation)

    def _shows(self, state: BucketState, operation: Operation) -> bool:
        call, output = operation.input, operation.output
        if call.method == "watch":
            return bool(output.revision <= state.revision)
        if call.method == "get":
            asked = [self._version(state, call.key)]
        else:
            asked = [version for version in state.versions if version.key.startswith(call.key)]
        return bool(output == tuple(version for version in asked if version.revision))

    def _write(self, state: BucketState, operation: Operation) -> Iterator[BucketState]:
        call, output = operation.input, operation.output
        changes = self._changes(state, call)
        if operation.is_known and call.method in ("put", "commit"):
            due = self._evidence.next_named(state.revision)
            if changes and output == due:
                yield from self._changed(state, changes, output)
            elif not changes and output == state.revision:
                yield state
            elif not changes and not state.revision and output == due:
                # A new bucket need not start at revision 0.
                yield from self._changed(state, changes, output)
            return
        if operation.is_known and call.method == "delete" and output != bool(changes):
            return
        if operation.is_known and call.method == "add" and changes != {call.key: b"%d" % output}:
            return
        if not changes:
            yield state
            return
        for revision in self._evidence.revisions_for(operation, changes, state.revision):
            yield from self._changed(state, changes, revision)

    def _changes(self, state: BucketState, call: BucketCall) -> dict[str, bytes | None]:
        """Deleting an absent key is no change, and nor is adding to what is no number."""
        if call.method == "add":
            number = number_in(self._version(state, call.key).value)
            return {} if number is None else {call.key: b"%d" % (number + call.amount)}
        return {
            key: value
            for key, value in call.changes.items()
            if value is not None or self._version(state, key).revision
        }

    def _changed(
        self, state: BucketState, changes: Mapping[str, bytes | None], revision: int
    ) -> Iterator[BucketState]:
        """The state after these changes, unless a watcher saw otherwise."""
        for watch, seen in self._watches:
            owed = {pair for pair in changes.items() if pair[0].startswith(watch.prefix)}
            saw = seen.get(revision, set())
            if not (saw == owed if watch.has_passed(revision) else saw <= owed):
                return
        is_named = revision in self._evidence.witnesses or revision in self._evidence.guessed
        versions = list(state.versions)
        for key, value in changes.items():
            if value is None:
                version = KeyVersion(key, None, 0)
            elif is_named:
                version = KeyVersion(key, value, revision)
            else:
                version = KeyVersion(key, unread(value), UNNAMED)
            versions[self._places[key]] = version
        yield BucketState(revision, tuple(versions), state.fences)

    def _version(self, state: BucketState, key: str) -> KeyVersion:
        return state.versions[self._places[key]]

    def is_read(self, operation: Operation) -> bool:
        # Revisions and fences only rise, so an output that needs no change now never will.
        return True

    def worth_trying(
        self, state: BucketState, ready: Sequence[Operation], unknown: Sequence[Operation]
    ) -> Iterable[Operation]:
        return self._evidence.worth_trying(
            ready,
            unknown,
            state.revision,
            lambda key: self._version(state, key).value,
            dict(state.fences),
        )

    def shut_out(
        self, state: BucketState, last: Operation, ready: Sequence[Operation]
    ) -> Operation | None:
        call = last.input
        levels: dict[Quantity, float] = {("bucket", ""): state.revision}
        if call.token:
            levels["fence", call.token.lock] = dict(state.fences)[call.token.lock]
        for key in call.written:
            _, value, revision = self._version(state, key)
            # A key that is absent or unnamed can never again be at a revision that has passed.
            levels["key", key] = revision if revision > 0 else state.revision + 1
            if key in self._evidence.rising_counters:
                levels["total", key] = number_in(value) or 0
        exceeded = (self._ceilings.exceeded(*level, ready) for level in levels.items())
        return next(filter(None, exceeded), None)

    def describe(self, state: BucketState) -> str:
        present = sorted((v for v in state.versions if v.revision), key=lambda v: -v.revision)
        parts = [
            f"{version.key!r} at a revision that nobody saw"
            if version.revision == UNNAMED
            else repr(version)
            for version in present[:SHOWN]
        ]
        if len(present) > SHOWN:
            parts.append(f"{len(present) - SHOWN} more keys")
        parts += [f"fence {fence} for {lock!r}" for lock, fence in state.fences]
        text = f"revision {state.revision}, with {', '.join(parts) or 'no keys'}."
        if due := self._evidence.next_named(state.revision):
            text += f"\n  Revision {due} is due next, as shown by {self._evidence.witnesses[due]}"
        return text


def _by_revision(seen: Iterable[KeyVersion]) -> dict[int, set[tuple[str, bytes | None]]]:
    changes = defaultdict(set)
    for key, value, revision in seen:
        changes[revision].add((key, value))
    return changes
