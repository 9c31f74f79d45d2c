"""One replica's part in a transaction: its log is written, entries applied and questions answered.

All of it is decided beforehand, and nothing but the database is changed by it. So it can run in
another thread, and be run again after a failure.
"""

from dataclasses import dataclass, field
from sqlite3 import Connection
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from ringway.raft.core.member import LogWrite
from ringway.raft.core.messages import Checkpoint, LogEntry
from ringway.raft.driver.snapshots import CopyStep, SnapshotSender, StagedSnapshot
from ringway.raft.machine import MachineState, NotYet, Outcome, StateMachine
from ringway.raft.storage import records
from ringway.raft.storage.keyspace import Keyspace
from ringway.raft.storage.records import ReplicaRecord
from ringway_overlay.packing import pack

_ANSWER_BYTES = 4 << 20  # past which the other questions wait for the next transaction


@dataclass(slots=True)
class TransactionResult:
    record: ReplicaRecord
    next_alarm: int | None = None  # None if the data was not looked at
    outcomes: list[Outcome] = field(default_factory=list)
    changed: set[bytes] = field(default_factory=set)
    answers: list[Raw | NotYet] = field(default_factory=list)  # to the first so many questions
    pages: dict[SnapshotSender, CopyStep] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ReplicaTransaction:
    machine: type[StateMachine]
    record: ReplicaRecord
    checkpoint: Checkpoint
    write: LogWrite | None
    staged: StagedSnapshot | None  # the data of the write's snapshot, unless a new group has none
    committed: list[LogEntry]
    applied: int
    questions: list[Any]
    now: int  # the leader's clock, for the questions
    senders: list[SnapshotSender]

    def run(self, db: Connection) -> TransactionResult:
        record = records.write_log(db, self.record, self.checkpoint, self.write)
        if self.staged:
            record = replace(record, data=self.staged.keyspace, size=self.staged.size)
        result = TransactionResult(replace(record, applied=self.applied))
        if self.staged or self.committed or self.questions or self.senders:
            self._use_data(Keyspace(db, record.data), result)
        if result.record != self.record:
            records.write_record(db, result.record)
        return result

    def _use_data(self, data: Keyspace, result: TransactionResult) -> None:
        state = MachineState(data)
        for entry in self.committed:
            if isinstance(entry.content, bytes):
                result.outcomes += state.apply(self.machine, entry.content)
        data.flush()
        size = result.record.size + data.growth
        result.record = replace(result.record, clock=state.now, size=size)
        result.next_alarm, result.changed = state.next_alarm, data.changed
        result.pages = {sender: sender.read(data) for sender in self.senders}
        if self.questions:
            self._answer(self.machine(state), result.answers)

    def _answer(self, machine: StateMachine, answers: list[Raw | NotYet]) -> None:
        room = _ANSWER_BYTES
        for question in self.questions:
            if isinstance(answer := machine.answer(question, self.now), NotYet):
                answers.append(answer)
            else:
                answers.append(packed := Raw(pack(answer)))
                if (room := room - len(packed)) <= 0:
                    return
