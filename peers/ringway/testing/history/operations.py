"""A history of the store: its callers' reads and writes, and the faults that they met."""

import functools
from dataclasses import dataclass, field
from typing import Literal

from ringway.store.names import tag_of
from ringway.testing.timeline import NEVER, Moment, Span


@dataclass(eq=False, kw_only=True)
class RecordedOperation(Span):
    bucket: str
    key: str  # of a list, its prefix
    everywhere: bool = False
    session: str | None = None
    succeeded: bool = False

    def _describe(self, call: str) -> str:
        who = f" by {self.session}" if self.session else ""
        when = f"{self.began.time:.3f} to {self.ended.time:.3f} s"
        outcome = "" if self.succeeded else ", failed"
        return f"{call} {self.bucket}/{self.key}{who} ({when}{outcome})"


@dataclass(eq=False, kw_only=True)
class RecordedWrite(RecordedOperation):
    value: bytes | None  # that of no other put; None for a delete
    replacing: tuple[bytes, ...] | None = None  # None for all that its quorum sees
    idle: bool = False  # a delete that found those values replaced already, and stored nothing
    destroyed: Moment = NEVER  # when its last copy was wiped

    @functools.cached_property
    def shard(self) -> tuple[str, str]:
        """Equal for the writes that a session keeps in order."""
        return self.bucket, "" if self.everywhere else tag_of(self.key) or self.key

    def covers(self, other: "RecordedWrite") -> bool:
        return (self.bucket, self.key) == (other.bucket, other.key)

    def may_replace(self, other: "RecordedWrite") -> bool:
        """Even a write that takes effect late chose what it replaces before its call ended."""
        if self.replacing is not None:
            return other.value in self.replacing
        return self is not other and other.began < self.ended

    def __str__(self) -> str:
        return self._describe("delete" if self.value is None else f"put of {self.value!r} to")


@dataclass(eq=False, kw_only=True)
class RecordedRead(RecordedOperation):
    call: Literal["get", "list", "delete"] = "get"  # a delete that finds nothing has read that
    found: dict[str, list[bytes]] = field(default_factory=dict)  # by key
    # For each key with several values: what `entry.value` gave, or None if it raised `Conflict`.
    winners: dict[str, bytes | None] = field(default_factory=dict)

    def covers_key(self, key: str) -> bool:
        return key.startswith(self.key) if self.call == "list" else key == self.key

    def covers(self, write: RecordedWrite) -> bool:
        return write.bucket == self.bucket and self.covers_key(write.key)

    def shows(self, write: RecordedWrite) -> bool:
        return write.value in self.found.get(write.key, ())

    def __str__(self) -> str:
        return self._describe(self.call)


@dataclass
class OperationHistory:
    operations: list[RecordedRead | RecordedWrite] = field(default_factory=list)
    disturbances: list[Span] = field(default_factory=list)  # when quorums need not intersect
    wipes: list[Moment] = field(default_factory=list)
    healed: Moment = NEVER  # since when nothing is written, and all replicas should be equal

    def is_final(self, operation: RecordedOperation) -> bool:
        return self.healed < operation.began

    def is_fresh(self, operation: RecordedOperation) -> bool:
        """Whether it must see all that was acknowledged before it began."""
        calm = not any(map(operation.overlaps, self.disturbances))
        return self.is_final(operation) or (calm and not operation.everywhere)

    def outlasts(self, operation: RecordedRead | RecordedWrite, moment: Moment) -> bool:
        """Whether what it wrote or saw is still on some disk then, for all that we know."""
        if isinstance(operation, RecordedWrite) and not operation.idle:
            return moment <= operation.destroyed
        return not any(operation.began < wipe < moment for wipe in self.wipes)
