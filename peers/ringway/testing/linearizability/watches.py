"""The faults of a watcher that show without any search for an order.

out_of_order   a revision did not rise, or one key came twice in a revision
gap            it went past a change that a write was acknowledged for, or that a read showed
phantom        it was given a change that no call can have made

The bucket's model finds the rest, such as a missed delete, whose revision no caller was told.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ringway.testing.deliveries import Fault
from ringway.testing.linearizability.calls import KeyVersion, number_in
from ringway.testing.linearizability.search import Operation


@dataclass
class RecordedWatch:
    prefix: str
    after: int
    sightings: list[Operation] = field(default_factory=list)

    @property
    def seen(self) -> list[KeyVersion]:
        return [sighting.output for sighting in self.sightings]

    def has_passed(self, revision: int) -> bool:
        """Whether it must have seen all of a revision. It may have stopped within its last."""
        return bool(self.sightings) and self.after < revision < self.sightings[-1].output.revision

    def faults(self, operations: Sequence[Operation]) -> list[Fault]:
        found = [*self._disorder(), *self._gaps(operations), *self._phantoms(operations)]
        who = f"the watcher of {self.prefix!r} after revision {self.after}"
        return [Fault(kind, f"{who} {detail}") for kind, detail in found]

    def _disorder(self) -> Iterator[tuple[str, str]]:
        latest, had = self.after, set()
        for change in self.seen:
            is_repeated = (change.key, change.revision) in had
            if is_repeated or change.revision < latest or change.revision == self.after:
                yield "out_of_order", f"saw {change} when it had reached revision {latest}"
            latest = max(latest, change.revision)
            had.add((change.key, change.revision))

    def _gaps(self, operations: Sequence[Operation]) -> Iterator[tuple[str, str]]:
        accounted = set(self.seen)
        for operation in operations:
            for change in versions_shown(operation):
                is_owed = change.key.startswith(self.prefix) and self.has_passed(change.revision)
                if is_owed and change not in accounted:
                    accounted.add(change)
                    yield "gap", f"missed {change}, of {operation}"

    def _phantoms(self, operations: Sequence[Operation]) -> Iterator[tuple[str, str]]:
        # The revisions at which a key may have got a value. `None` stands for any.
        revisions: dict[tuple[str, bytes | None], set[int | None]] = defaultdict(set)
        counters = {each.input.key for each in operations if each.input.method == "add"}
        for operation in operations:
            if not isinstance(operation.output, Exception):
                for pair in operation.input.changes.items():
                    revisions[pair].add(revision_returned(operation))
        for change in self.seen:
            is_written = revisions[change.key, change.value] & {None, change.revision}
            is_total = (
                change.key in counters and change.value and number_in(change.value) is not None
            )
            if not (change.key.startswith(self.prefix) and (is_written or is_total)):
                yield "phantom", f"saw {change}, which nobody wrote under its prefix"


def revision_returned(operation: Operation) -> int | None:
    is_told = operation.input.method in ("put", "commit") and isinstance(operation.output, int)
    return operation.output if is_told else None


def versions_shown(operation: Operation) -> Sequence[KeyVersion]:
    """The versions that certainly existed, if the operation's output is right."""
    if isinstance(operation.output, KeyVersion):
        return [operation.output]
    if isinstance(operation.output, tuple):
        return operation.output
    if (revision := revision_returned(operation)) is None:
        return []
    changes = operation.input.changes.items()
    return [KeyVersion(key, value, revision) for key, value in changes if value is not None]
