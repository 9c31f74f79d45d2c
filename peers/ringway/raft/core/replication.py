"""The two ends of log replication: what a leader knows of a follower, and what a follower owes.

Neither end keeps a queue of messages. Each notes what has changed, and makes its messages when the
driver asks for them, so everything that happened since the last time goes in one batch.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ringway.raft.core.deltas import split_deltas
from ringway.raft.core.log import RaftLog
from ringway.raft.core.messages import Appended, AppendEntries, Mismatch

RESEND_TICKS = 10  # before an append is taken for lost. It exceeds most round trips, with a sync


@dataclass(frozen=True)
class FlowControl:
    batch_bytes: int = 256 << 10  # in one append, unless its first entry is larger
    window_bytes: int = 4 << 20  # sent to a follower, and not yet on its disk


@dataclass(slots=True)
class FollowerProgress:
    """A leader sends ahead without waiting for answers. After a mismatch it probes, with empty
    appends, until it has found where the two logs agree."""

    sent: int  # the next append follows this entry
    match: int = 0
    commit: int = 0  # that the follower knows of
    commit_sent: int = 0  # in the last append
    ticks_waited: int = 0  # since the last append
    read_round: int = 0  # the last that it has echoed
    has_answered: bool = False  # since it was last reminded
    is_probing: bool = False
    is_due: bool = True  # it is to get an append, if only an empty one
    awaits_snapshot: bool = False  # the driver is sending one
    is_standby: bool = False  # quicker voters make a majority, so its appends wait for a tick

    def needs_snapshot(self, log: RaftLog) -> bool:
        return self.sent < log.checkpoint.index

    def is_caught_up(self, log: RaftLog, flow: FlowControl) -> bool:
        """It has answered since any break, and all that it lacks can be on its way at once."""
        is_known = self.has_answered and self.match >= max(log.checkpoint.index, 1)
        return is_known and log.last_within(self.match, flow.window_bytes) == log.last_index

    def remind(self) -> None:
        """It may have forgotten who leads, and what is committed, neither of which it saves."""
        self.is_due, self.commit, self.has_answered = True, 0, False

    def tick(self, commit: int) -> None:
        """An empty append carries a new commit index, and its answer shows any loss."""
        self.ticks_waited, self.is_standby = self.ticks_waited + 1, False
        self.is_due |= self.commit_sent < commit or self.ticks_waited >= RESEND_TICKS

    def on_appended(self, reply: Appended) -> None:
        self.has_answered = True
        self.match = max(self.match, reply.match)
        self.commit = max(self.commit, reply.commit)
        self.read_round = max(self.read_round, reply.read_round)
        if self.match >= self.sent:
            self.sent, self.is_probing = self.match, False

    def on_mismatch(self, reply: Mismatch, log: RaftLog) -> None:
        is_stale = self.is_probing and reply.previous_index != self.sent
        if reply.previous_index > self.match and not (is_stale or self.needs_snapshot(log)):
            self.sent = max(self.match, log.last_possible_match(reply.hint_index, reply.hint_term))
            self.is_probing = self.is_due = True

    def appends(
        self, log: RaftLog, flow: FlowControl, term: int, commit: int, read_round: int
    ) -> Iterator[AppendEntries]:
        """If the log no longer has what the follower needs, it still hears who leads."""
        if self.is_standby and log.bytes_after(self.sent) < flow.batch_bytes:
            return
        may_stream = not (self.is_probing or self.needs_snapshot(log))
        end = log.last_within(self.match, flow.window_bytes) if may_stream else 0
        while self.is_due or self.sent < end:
            previous, self.is_due = max(self.sent, log.checkpoint.index), False
            if self.sent < end:
                self.sent = min(end, log.last_within(self.sent, flow.batch_bytes))
            self.commit_sent, self.ticks_waited = commit, 0
            entries, deltas = split_deltas(log, previous, max(self.sent, previous))
            previous_term = log.term_of(previous)
            yield AppendEntries(term, previous, previous_term, entries, commit, read_round, deltas)


@dataclass(slots=True)
class Acknowledgement:
    """A follower's standing with the leader of one term."""

    verified: int = 0  # up to here, its log in memory is the leader's
    read_round: int = 0
    reported: int = 0
    is_due: bool = False

    def reply(self, log: RaftLog, term: int, commit: int) -> Appended | None:
        """It never speaks for more than the disk has, so it need not wait for a sync."""
        match = min(self.verified, log.saved)
        if not self.is_due and match <= self.reported:
            return None
        self.reported, self.is_due = match, False
        return Appended(term, match, commit, self.read_round)
