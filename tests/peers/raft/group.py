"""A Raft group whose every message, sync and crash a test decides, and which checks Raft's safety.

After each action it checks the five properties of figure 3.2 in Ongaro's dissertation, and that no
read misses an entry which was committed before the read began.
"""

import contextlib
import itertools
from dataclasses import dataclass, field
from random import Random

from ringway.raft.core import (
    ChangeRefused,
    Checkpoint,
    Configuration,
    HardState,
    NotLeader,
    Raft,
    Role,
)
from ringway.raft.core.log import RaftLog
from ringway.raft.core.messages import InstallSnapshot
from ringway.raft.core.replication import FlowControl


class Violation(AssertionError):
    pass


def require(condition, what):
    if not condition:
        raise Violation(what)


@dataclass
class Disk:
    state: HardState = field(default_factory=HardState)
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    entries: list = field(default_factory=list)
    applied: int = 0

    def perform(self, write):
        self.state = write.state
        if write.snapshot:
            self.checkpoint, self.entries, self.applied = write.snapshot, [], write.snapshot.index
        require(write.after >= self.applied, "an applied entry is overwritten")
        kept = write.after - self.checkpoint.index
        require(kept <= len(self.entries), "a write leaves a hole")
        self.entries[kept:] = write.entries


class Member:
    def __init__(self, id, disk):
        self.id, self.disk = id, disk
        self.core = self.write = None
        self.led = None  # the term and the last index, when it was last seen to lead
        self.checked = set()  # the indexes and terms whose entries have been compared


class Group:
    def __init__(self, size, seed=0, flow=FlowControl(), core=Raft):  # noqa: B008
        self.random, self.flow, self.core = Random(seed), flow, core
        self.members, self.network = {}, []
        self.cut = set()  # pairs that hear nothing of each other
        self.destroyed = []
        self.snapshots = []  # whose senders have yet to learn that they have ended
        self.leaders = {}  # by term
        self.entries = {}  # by index and term: the entry, and the term of the one before
        self.committed = {1: 0}  # the term at each index
        self.committed_in = {1: 0}  # the term of the member that first knew so
        self.reads_answered = 0
        self._names = (b"%d" % n for n in itertools.count())
        self._commands = itertools.count()
        founders = Configuration(tuple(itertools.islice(self._names, size)))
        for id in founders.voters:
            self.members[id] = Member(id, Disk(checkpoint=Checkpoint(1, 0, founders), applied=1))
        for member in list(self):
            self.restart(member)

    def __iter__(self):
        return iter(list(self.members.values()))

    @property
    def leader(self):
        """The one of the latest term."""
        leading = [each for each in self if each.core.role is Role.LEADER]
        return max(leading, key=lambda each: each.core.term, default=None)

    def add(self):
        member = Member(next(self._names), Disk())
        self.members[member.id] = member
        self.restart(member)
        return member

    def restart(self, member, *, is_noticed=True):
        """What was not synced is lost."""
        disk = member.disk
        log = RaftLog(disk.checkpoint, disk.entries)
        member.core = self.core(member.id, disk.state, log, disk.applied, self.random, self.flow)
        member.write = member.led = None
        for id in self.destroyed:
            member.core.on_link(id, is_up=False)
        for other in self:
            if is_noticed and other is not member and other.core:
                self.set_link(member, other, is_up=False)
                self.set_link(member, other, is_up=frozenset([member.id, other.id]) not in self.cut)

    def destroy(self, member):
        self.destroyed.append(self.members.pop(member.id).id)
        for other in self:
            other.core.on_link(member.id, is_up=False)
            self.pump(other)

    def set_link(self, one, other, *, is_up):
        for member, peer in (one, other), (other, one):
            member.core.on_link(peer.id, is_up=is_up)
            self.pump(member)

    def isolate(self, members, *, noticed=True):
        for one, other in itertools.product(members, [m for m in self if m not in members]):
            self.cut.add(frozenset([one.id, other.id]))
            if noticed:
                self.set_link(one, other, is_up=False)

    def heal_link(self, one, other):
        self.cut.discard(frozenset([one.id, other.id]))
        self.set_link(one, other, is_up=False)
        self.set_link(one, other, is_up=True)

    def heal(self):
        """Every link is reported as broken and mended, since any may have lost a message."""
        self.cut.clear()
        for one, other in itertools.combinations(self, 2):
            self.heal_link(one, other)

    def deliver(self, sender, receiver, message):
        if receiver in self.members and frozenset([sender, receiver]) not in self.cut:
            (member := self.members[receiver]).core.step(sender, message)
            self.pump(member)

    def tick(self, member):
        member.core.tick()
        self.pump(member)

    def sync(self, member):
        if write := member.write:
            member.disk.perform(write)
            member.write = None
            member.core.on_saved()
            self.pump(member)

    def ask(self, member, action):
        """Return what the core does, or None if it refuses."""
        with contextlib.suppress(NotLeader, ChangeRefused):
            result = action(member.core)
            self.pump(member)
            return result
        return None

    def propose(self, member):
        return self.ask(member, lambda core: core.propose(b"%d" % next(self._commands)))

    def read(self, member):
        self.ask(member, lambda core: core.read(len(self.committed)))

    def reconfigure(self, member, voters, learners=()):
        new = Configuration(tuple(voters), tuple(learners))
        return self.ask(member, lambda core: core.reconfigure(new))

    def compact(self, member):
        disk, log = member.disk, member.core.log
        if disk.applied > log.checkpoint.index:
            member.core.compact(disk.applied)
            del disk.entries[: disk.applied - disk.checkpoint.index]
            disk.checkpoint = log.checkpoint
            self.pump(member)

    def end_snapshots(self):
        for core, member, laggard in self.snapshots[:]:
            self.snapshots.remove((core, member, laggard))
            if member.core is core:
                core.on_snapshot_ended(laggard)
                self.pump(member)

    def flow_freely(self, stalled=()):
        """Deliver and sync, with no time passing, until nothing is left."""
        for rounds in itertools.count():
            if not (self.network or any(each.write for each in self if each not in stalled)):
                return
            require(rounds < 1000, "members answer each other for ever")
            messages, self.network = self.network, []
            for message in messages:
                self.deliver(*message)
            for member in self:
                if member not in stalled:
                    self.sync(member)

    def run(self, ticks=1000, stalled=()):
        """Return whether the group has become idle."""
        for _ in range(ticks):
            self.flow_freely(stalled)
            if not self.snapshots and all(each.core.is_idle for each in self):
                return True
            self.end_snapshots()
            for member in self:
                self.tick(member)
        return False

    def pump(self, member):
        """Do what a driver does after each event, and check what can have changed."""
        core = member.core
        self._check_log(member)
        self._check_commit(core)
        member.write = member.write or core.take_write()
        self.network += ((member.id, *each) for each in core.take_messages())
        for index, entry in enumerate(
            entries := core.take_committed(), core.applied - len(entries) + 1
        ):
            require(self.entries[index, self.committed[index]][0] == entry, "state machine safety")
            member.disk.applied = index
        for committed_before in core.take_reads():
            require(core.commit >= committed_before, "a read is stale")
            self.reads_answered += 1
        for laggard in core.take_laggards():
            snapshot = InstallSnapshot(core.term, core.log.checkpoint_at(core.applied))
            self.network.append((member.id, laggard, snapshot))
            self.snapshots.append((core, member, laggard))

    def _check_log(self, member):
        core, log = member.core, member.core.log
        # If each entry has one predecessor in all logs, then by induction the logs match.
        for index in range(log.last_index, log.checkpoint.index, -1):
            key = index, log.term_at(index)
            found = log.between(index - 1, index)[0], log.term_at(index - 1)
            require(self.entries.setdefault(key, found) == found, "log matching")
            if key in member.checked:
                break
            member.checked.add(key)
        if core.role is not Role.LEADER:
            return
        require(self.leaders.setdefault(core.term, member.id) == member.id, "election safety")
        term, index, last_term = member.led or (None, 0, 0)
        if term == core.term and index >= log.checkpoint.index:
            require(log.term_at(index) == last_term, "leader append-only")
        member.led = core.term, log.last_index, log.last_term
        for index in range(len(self.committed), max(log.checkpoint.index - 1, 0), -1):
            if self.committed_in[index] <= core.term:
                require(log.term_at(index) == self.committed[index], "leader completeness")
                break

    def _check_commit(self, core):
        for index in range(len(self.committed) + 1, core.commit + 1):
            self.committed[index], self.committed_in[index] = core.log.term_at(index), core.term
            self._check_that_none_without_it_can_win(index)
        if core.commit:
            term = core.log.term_at(core.commit)
            require(term == self.committed[core.commit], "state machine safety")

    def _check_that_none_without_it_can_win(self, index):
        """Leader completeness, for elections that this schedule may never hold."""
        logs = {each.id: RaftLog(each.disk.checkpoint, each.disk.entries) for each in self}
        ends = {id: (log.last_term, log.last_index) for id, log in logs.items()}
        for id, log in logs.items():
            if log.term_at(index) != self.committed[index] and log.checkpoint.index < index:
                supporters = {voter for voter, end in ends.items() if end <= ends[id]}
                require(not log.configuration.has_majority(supporters), "leader completeness")
