"""Checking each read against the facts that it had to reflect.

There are two kinds of fact: that a write took effect, and that a value was replaced. A session
learns facts from its own operations. Its writes carry the facts about their shard to whoever reads
them. These are the session guarantees of Terry et al. And while quorums intersect, a fact about a
key that one caller has been told must be told to every later caller.

A read denies that a value was replaced by showing the value. It denies that a put took effect by
lacking the put's value, unless a chain of possible replacements leads from that put to a delete, or
to a value that the read does show. A read that denies a fact which was known when the read began,
or which one of its values carries, is a fault.

Which of several values a read chose is judged apart, in `winners`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from ringway.testing.deliveries import Fault
from ringway.testing.history.operations import OperationHistory, RecordedRead, RecordedWrite
from ringway.testing.history.winners import judge_winners

FaultKind = Literal[
    "lost",  # after healing, an acknowledged write is neither there nor replaced
    "resurrected",  # a value is there that was certainly deleted or replaced
    "diverged",  # after healing, two reads differ
    "stale",  # as "lost", of a read before healing, while quorums intersect
    "phantom",  # a value that nobody had put under that key
    "read_your_writes",
    "monotonic_reads",
    "monotonic_writes",
    "writes_follow_reads",
    "needless_conflict",  # `Conflict`, among plain puts whose quorums intersected
    "hidden_conflict",  # no `Conflict`, though a value is of `replacing=` or `everywhere`
    "wrong_winner",  # no one order of the puts explains which values the reads chose
]
FAULTS: tuple[FaultKind, ...] = get_args(FaultKind)


class Fact(NamedTuple):
    write: RecordedWrite
    replaced: bool = False


Facts = dict[Fact, FaultKind]  # each with the fault of a read that denies it


@dataclass
class _SessionFacts:
    written: Facts = field(default_factory=dict)
    read: Facts = field(default_factory=dict)


class Knowledge:
    """What each caller knew. Tell it of operations in the order in which they begin and end."""

    def __init__(self, record: OperationHistory) -> None:
        self.puts: dict[bytes, RecordedWrite] = {}  # by value
        self.carried: dict[RecordedWrite, Facts] = {}  # true wherever the write has taken effect
        self._record = record
        self._sessions: dict[str, _SessionFacts] = defaultdict(_SessionFacts)
        self._witnesses: dict[Fact, list[RecordedRead | RecordedWrite]] = defaultdict(list)

    def begin_write(self, write: RecordedWrite) -> None:
        def in_shard(other: RecordedWrite) -> bool:
            return other.shard == write.shard

        session = self._session_of(write)
        facts = _select(session.written, in_shard, "monotonic_writes")
        facts |= _select(session.read, in_shard, "writes_follow_reads")
        if write.replacing is None:
            seen = _select(self.public(write), write.covers, "resurrected")
            seen |= _select(facts, write.covers)
            facts |= {Fact(fact.write, replaced=True): kind for fact, kind in seen.items()}
        for value in write.replacing or ():
            if put := self.puts.get(value):
                facts[Fact(put, replaced=True)] = "resurrected"
        self.carried[write] = facts
        if write.value is not None:
            self.puts[write.value] = write

    def acknowledge(self, write: RecordedWrite) -> None:
        facts = [Fact(write), *self.carried[write]]
        self._session_of(write).written |= dict.fromkeys(facts, "read_your_writes")
        self._publish(write, facts)

    def learn(
        self, read: RecordedRead, shown: list[RecordedWrite], replaced: list[RecordedWrite]
    ) -> None:
        facts: Facts = {}
        for put in shown:
            facts |= self.carried[put]
        facts |= dict.fromkeys(map(Fact, shown), "monotonic_reads")
        facts |= {Fact(put, replaced=True): "monotonic_reads" for put in replaced}
        self._session_of(read).read |= facts
        self._publish(read, list(facts))

    def private(self, read: RecordedRead) -> list[Facts]:
        """What a read's session knows of its keys."""
        session = self._session_of(read)
        return [_select(session.written, read.covers), _select(session.read, read.covers)]

    def public(self, operation: RecordedRead | RecordedWrite) -> Facts:
        """What any caller has been told of its keys, if the operation must see that."""
        missing: FaultKind = "lost" if self._record.is_final(operation) else "stale"
        return {
            fact: "resurrected" if fact.replaced else missing
            for fact, witnesses in self._told_before(operation)
            if any(self._record.outlasts(each, operation.ended) for each in witnesses)
        }

    def wiped(self, read: RecordedRead) -> dict[Fact, list[RecordedWrite]]:
        """What would be public, had these writes kept a copy."""
        return {
            fact: [each for each in witnesses if isinstance(each, RecordedWrite)]
            for fact, witnesses in self._told_before(read)
            if not any(self._record.outlasts(each, read.ended) for each in witnesses)
        }

    def _told_before(
        self, operation: RecordedRead | RecordedWrite
    ) -> Iterator[tuple[Fact, list[RecordedRead | RecordedWrite]]]:
        if self._record.is_fresh(operation):
            for fact, witnesses in self._witnesses.items():
                if operation.covers(fact.write):
                    yield fact, witnesses

    def _publish(self, witness: RecordedRead | RecordedWrite, facts: list[Fact]) -> None:
        for fact in facts:
            if witness.covers(fact.write):
                self._witnesses[fact].append(witness)

    def _session_of(self, operation: RecordedRead | RecordedWrite) -> _SessionFacts:
        return _SessionFacts() if operation.session is None else self._sessions[operation.session]


def _select(
    facts: Facts, wanted: Callable[[RecordedWrite], bool], kind: FaultKind | None = None
) -> Facts:
    return {fact: kind or former for fact, former in facts.items() if wanted(fact.write)}


@dataclass
class HistoryVerdict:
    faults: list[Fault] = field(default_factory=list)
    fresh_reads: int = 0  # before healing, that had to see all that was acknowledged
    excused: list[RecordedWrite] = field(default_factory=list)  # missing, every copy wiped

    def count(self, kind: FaultKind) -> int:
        return sum(fault.kind == kind for fault in self.faults)


def judge(record: OperationHistory) -> HistoryVerdict:
    audit = _HistoryChecker(record)
    events = [(each.began, audit.begin, each) for each in record.operations]
    events += [(each.ended, audit.end, each) for each in record.operations if each.succeeded]
    for _, step, operation in sorted(events, key=lambda event: event[0]):
        step(operation)
    audit.verdict.faults += judge_winners(record)
    return audit.verdict


class _HistoryChecker:
    """Replays a history in time order, and holds each read to the `Knowledge` of its start."""

    def __init__(self, record: OperationHistory) -> None:
        self.verdict = HistoryVerdict()
        self._record = record
        self._knowledge = Knowledge(record)
        # By bucket and key.
        self._writes: dict[tuple[str, str], list[RecordedWrite]] = defaultdict(list)
        self._due: dict[RecordedRead, list[Facts]] = {}
        self._waived: dict[RecordedRead, dict[Fact, list[RecordedWrite]]] = {}
        self._settled: dict[tuple[str, str], RecordedRead] = {}  # a key's first read after healing
        self._reported: set[tuple[FaultKind, object]] = set()

    def begin(self, operation: RecordedRead | RecordedWrite) -> None:
        knowledge = self._knowledge
        if isinstance(operation, RecordedWrite):
            knowledge.begin_write(operation)
            self._writes[operation.bucket, operation.key].append(operation)
        elif operation.succeeded:
            self._due[operation] = [*knowledge.private(operation), knowledge.public(operation)]
            self._waived[operation] = knowledge.wiped(operation)

    def end(self, operation: RecordedRead | RecordedWrite) -> None:
        if isinstance(operation, RecordedWrite):
            self._knowledge.acknowledge(operation)
            return
        self._check(operation)
        self._note_excuses(operation)
        if self._record.is_final(operation):
            self._check_agreement(operation)
        elif self._record.is_fresh(operation):
            self.verdict.fresh_reads += 1

    def _check(self, read: RecordedRead) -> None:
        shown, replaced = self._shown(read), []
        for facts in [*self._due.pop(read), *(self._knowledge.carried[put] for put in shown)]:
            for fact, kind in facts.items():
                if not read.covers(put := fact.write):
                    continue
                if self._denies(read, fact):
                    how = "shows the replaced" if fact.replaced else "lacks the"
                    self._fault(kind, put, f"{read} {how} {put}")
                elif not read.shows(put):
                    replaced.append(put)
        self._knowledge.learn(read, shown, replaced)

    def _shown(self, read: RecordedRead) -> list[RecordedWrite]:
        shown = []
        for key, values in read.found.items():
            for value in values:
                put = self._knowledge.puts.get(value)
                if put and put.key == key and read.covers(put):
                    shown.append(put)
                else:
                    self._fault("phantom", value, f"{read} shows {value!r} under {key}")
        return shown

    def _denies(self, read: RecordedRead, fact: Fact) -> bool:
        if fact.replaced:
            return read.shows(fact.write)
        return not self._may_reflect(read, fact.write)

    def _may_reflect(self, read: RecordedRead, write: RecordedWrite) -> bool:
        """Whether the read shows the write, or anything that may have replaced it."""
        carried = self._knowledge.carried
        rivals = [
            each for each in self._writes[write.bucket, write.key] if write.began < each.ended
        ]
        chain = [write]
        for link in chain:
            if link.value is None or read.shows(link):
                return True
            chain += [
                rival
                for rival in rivals
                if rival not in chain
                and rival.may_replace(link)
                and Fact(rival) not in carried[link]
                and not self._shows_victim(read, rival)
            ]
        return False

    def _shows_victim(self, read: RecordedRead, write: RecordedWrite) -> bool:
        """Whether the read shows a value that the write replaced, and so has not seen the write."""
        facts = self._knowledge.carried[write]
        return any(f.replaced and write.covers(f.write) and read.shows(f.write) for f in facts)

    def _note_excuses(self, read: RecordedRead) -> None:
        excused = self.verdict.excused
        for fact, writes in self._waived.pop(read).items():
            if self._denies(read, fact):
                excused += [write for write in writes if write not in excused]

    def _check_agreement(self, read: RecordedRead) -> None:
        for bucket, key in self._writes:
            if bucket == read.bucket and read.covers_key(key):
                first = self._settled.setdefault((bucket, key), read)
                ours, theirs = (sorted(each.found.get(key, ())) for each in (read, first))
                if ours != theirs:
                    detail = f"under {key}, {read} shows {ours} and {first} shows {theirs}"
                    self._fault("diverged", (bucket, key), detail)

    def _fault(self, kind: FaultKind, subject: object, detail: str) -> None:
        """Once for each subject, however many reads show it."""
        if (kind, subject) not in self._reported:
            self._reported.add((kind, subject))
            self.verdict.faults.append(Fault(kind, detail))
