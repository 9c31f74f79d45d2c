"""What the lab sees inside the Raft groups. It looks at a replica whenever that speaks or changes.

Most breaches of Raft's own promises reach a user only after further bad luck, so they are
violations in themselves:

    two_leaders  two members led in one term
    diverged     two members committed different entries at one index, or applied them differently
    forgot       a member restarted without a term, a vote or an entry that it had told another of
    stuck        a group did not become whole again

Nothing here prompts a group to act, since a group must mend with nobody asking after it.
"""

import enum
import functools
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import trio

from ringway import Id, Peer
from ringway.inspection import Internals
from ringway.raft import RAFT_SERVICE, Configuration, host_of, voters_among
from ringway.raft.core import LogEntry, MemberId, RaftLog, Role
from ringway.raft.core.messages import Appended, RequestVote, Vote
from ringway.raft.driver.host import RaftDriver
from ringway.raft.driver.replica import SAVE_DELAY, RunningReplica
from ringway.raft.protocol import Envelope, Epoch
from ringway.raft.storage.keyspace import Keyspace
from ringway.raft.storage.records import read_record
from ringway_overlay.world.simulated import Machine
from ringway_tools.lab.checker import until
from ringway_tools.lab.nemesis.run import NemesisTest
from ringway_tools.rows import Row

MENDING_TIMEOUT = 60.0  # from when routing has converged, for every group to be whole


class CriticalMoment(enum.Enum):
    """A brief state of a group in which a fault does most harm. It comes at one member."""

    VOTED = "voted"
    ELECTED = "elected"
    FIRST_COMMIT = "first_commit"  # of a leader
    LEARNER = "learner"  # a leader has a learner that is not caught up
    RECONFIGURING = "reconfiguring"  # a leader has changed the voters, and that is not committed


@dataclass
class _GroupHistory:
    """Of one epoch."""

    leaders: dict[int, MemberId] = field(default_factory=dict)  # by term
    entries: dict[int, LogEntry] = field(default_factory=dict)  # that are committed, by index
    commit: int = 0
    configuration: Configuration = field(default_factory=Configuration)  # as of that index


@dataclass
class _Promises:
    """What a member has told others in the latest term in which it voted or acknowledged."""

    term: int = 0
    vote: MemberId | None = None
    match: int = 0


class GroupMonitor:
    """It takes a workload's place in a test, though it makes no call."""

    def __init__(self, test: NemesisTest) -> None:
        self._test = test
        self._drivers: dict[Id, RaftDriver] = {}  # each host's latest, even if it has crashed
        self._histories = defaultdict[tuple[str, Epoch], _GroupHistory](_GroupHistory)
        self._promises = defaultdict[MemberId, _Promises](_Promises)
        self._checked: dict[RunningReplica, int] = {}  # up to which index
        self._last_commit: dict[RunningReplica, int] = {}  # the term in which it last led to one
        self._reported: set[tuple[str, str]] = set()
        self._counts = Counter[str]()
        self._mending_time: float | None = None
        for host in test.nodes.hosts:
            self._on_start(host)
        test.nodes.on_start.append(self._on_start)
        test.nemesis.wipe_guards.append(self.can_afford_to_lose)
        test.nemesis.on_destroy.append(lambda _: self._counts.update(["disks_destroyed"]))

    @property
    def groups(self) -> list[str]:
        """Those that have been founded. A creation that fails may leave empty replicas."""
        return sorted({name for (name, _), history in self._histories.items() if history.commit})

    def named(self, prefix: str) -> list[str]:
        return [group for group in self.groups if group.startswith(prefix)]

    def leaders(self, group: str) -> list[Peer]:
        """The live hosts that lead it by their own account, whether or not they still do."""
        replicas = self._replicas(group)
        return [h for h in self._test.nodes.hosts if h.id in replicas and replicas[h.id].leadership]

    def members(self, group: str) -> list[Peer]:
        """The live hosts of its latest configuration."""
        if not (replicas := self._replicas(group)):
            return []
        log = max((each.core.log for each in replicas.values()), key=_position)
        ids = {*map(host_of, log.configuration.members)}
        return [host for host in self._test.nodes.hosts if host.id in ids]

    def leader_first(self, group: str) -> list[Peer]:
        """Its members, in a random order but for that."""
        members = self.members(group)
        shuffled = self._test.random.sample(members, len(members))
        return [*dict.fromkeys(self.leaders(group) + shuffled)]

    def can_afford_to_lose(self, machine: Machine) -> bool:
        """Whether a majority of each group's voters would still have their disks.

        That goes for the committed configuration, and for any later one that a member has.
        """
        site = self._test.swarm.site
        replicas = [each for driver in self._drivers.values() for each in driver.running.values()]
        left = {
            peer.id
            for peer in self._test.nodes.everyone
            if site(peer) not in {machine, *self._test.nodes.doomed}
        }
        intact = {each.core.me for each in replicas if host_of(each.core.me) in left}
        for replica in replicas:
            history, log = self._look(replica), replica.core.log
            pending = [log.configuration] if log.configured_at > history.commit else []
            if not all(each.has_majority(intact) for each in [history.configuration, *pending]):
                return False
        return True

    # As a workload.

    async def setup(self) -> None:
        pass

    async def run(self) -> None:
        """What was counted as the groups were founded is no work of the faults."""
        self._counts = Counter(snapshots=-self._snapshots_received)

    async def final(self) -> None:
        began = trio.current_time()
        with trio.move_on_after(MENDING_TIMEOUT):
            await until(lambda: all(map(self._is_whole, self.groups)))
            self._mending_time = round(trio.current_time() - began, 1)
        for group in self.groups:
            if not self._is_whole(group):
                members = "; ".join(map(_describe, self._replicas(group).values()))
                self._note("stuck", group, f"is not whole after {MENDING_TIMEOUT:g} s: {members}")
        await trio.sleep(2 * SAVE_DELAY)  # since it is their disks that are compared

    def check(self) -> tuple[int, Row]:
        for group in self.groups:
            self._compare_data(group)
        return 0, {
            "elections": self._counts["elections"],
            "reconfigurations": self._counts["reconfigurations"],
            "snapshots": self._counts["snapshots"] + self._snapshots_received,
            "disks_destroyed": self._counts["disks_destroyed"],
            "mended_s": self._mending_time,
        }

    # Watching.

    def _on_start(self, host: Peer) -> None:
        if not (raft := Internals(host).service(RAFT_SERVICE).host):
            return
        if earlier := self._drivers.get(host.id):
            self._counts["snapshots"] += earlier.snapshots_received
        self._drivers[host.id] = driver = raft.driver
        driver.transport.taps.append(functools.partial(self._on_sent, driver))
        driver.observers.append(functools.partial(self._on_change, driver))
        for replica in driver.running.values():
            self._check_promises(replica)
            self._look(replica)

    def _on_change(self, driver: RaftDriver, group: str) -> None:
        if replica := driver.running.get(group):
            self._look(replica)

    def _on_sent(self, driver: RaftDriver, receiver: Id, envelope: Envelope) -> None:
        if not (replica := driver.running.get(envelope.group)):
            return
        me = replica.core.me
        match envelope.message:
            case RequestVote(term, is_pre_vote=False):
                self._promises_in(me, term).vote = me
            case Vote(term, is_granted=True, is_pre_vote=False):
                self._promises_in(me, term).vote = bytes(receiver) + envelope.receiver
                self._announce(CriticalMoment.VOTED, replica)
            case Appended(term, match):
                self._promises_in(me, term).match = match
        self._look(replica)

    def _promises_in(self, member: MemberId, term: int) -> _Promises:
        if term > self._promises[member].term:
            self._promises[member] = _Promises(term)
        return self._promises[member]

    def _look(self, replica: RunningReplica) -> _GroupHistory:
        core, log = replica.core, replica.core.log
        history = self._histories[replica.name, replica.record.epoch]
        checked = self._checked.get(replica, 0)
        if has_advanced := core.commit > checked:
            self._checked[replica] = core.commit
            self._check_entries(replica, history, max(checked, log.checkpoint.index))
        if core.commit > history.commit:
            old, new = history.configuration, log.configuration_at(core.commit)
            self._counts["reconfigurations"] += old.voters not in ((), new.voters)
            history.commit, history.configuration = core.commit, new
        if core.role is not Role.LEADER:
            return history
        if core.term not in history.leaders:
            history.leaders[core.term] = core.me
            self._counts["elections"] += 1
            self._announce(CriticalMoment.ELECTED, replica)
        elif (first := history.leaders[core.term]) != core.me:
            both = f"{host_of(first).short} and {host_of(core.me).short}"
            self._note("two_leaders", replica.name, f"was led by {both} in term {core.term}")
        elif has_advanced and self._last_commit.get(replica) != core.term:
            self._last_commit[replica] = core.term
            self._announce(CriticalMoment.FIRST_COMMIT, replica)
        if not all(map(core.is_caught_up, log.configuration.learners)):
            self._announce(CriticalMoment.LEARNER, replica)
        if log.configuration.voters != history.configuration.voters:
            self._announce(CriticalMoment.RECONFIGURING, replica)
        return history

    def _announce(self, moment: CriticalMoment, replica: RunningReplica) -> None:
        self._test.moments.announce(moment, replica.name, host_of(replica.core.me))

    @property
    def _snapshots_received(self) -> int:
        return sum(each.snapshots_received for each in self._drivers.values())

    def _replicas(self, group: str) -> dict[Id, RunningReplica]:
        found = ((h.id, self._drivers[h.id].running.get(group)) for h in self._test.nodes.hosts)
        return {host: replica for host, replica in found if replica}

    # Judging.

    def _check_entries(self, replica: RunningReplica, history: _GroupHistory, after: int) -> None:
        core = replica.core
        for index, entry in enumerate(core.log.between(after, core.commit), after + 1):
            if (first := history.entries.setdefault(index, entry)) != entry:
                terms = f"of term {first.term} and then one of term {entry.term}"
                self._note("diverged", replica.name, f"committed an entry {terms} at index {index}")

    def _check_promises(self, replica: RunningReplica) -> None:
        record = replica.record
        told, state = self._promises[record.member], record.state
        is_lost = told.vote not in (None, state.vote) or record.last_index < told.match
        if state.term < told.term or (state.term == told.term and is_lost):
            lost = f"what it had promised in term {told.term}"
            host = host_of(record.member).short
            self._note(
                "forgot", replica.name, f"has a member on {host} that restarted without {lost}"
            )

    def _compare_data(self, group: str) -> None:
        copies: dict[tuple[Epoch, int], list[tuple[bytes, bytes]]] = {}
        for host in self._replicas(group):
            db = self._test.swarm.site(host).disk.memory.connect()
            if record := read_record(db, group):
                rows = list(Keyspace(db, record.data).scan())
                if copies.setdefault((record.epoch, record.applied), rows) != rows:
                    self._note("diverged", group, f"has unequal data as of index {record.applied}")

    def _is_whole(self, group: str) -> bool:
        """Whether it has a leader, and all the voters that it should have, each caught up."""
        hosts, replicas = len(self._test.nodes.hosts), self._replicas(group)
        if len(leaders := self.leaders(group)) != 1:
            return False
        leader = replicas[leaders[0].id]
        core, voters = leader.core, leader.core.log.configuration.voters
        running = {each.core.me for each in replicas.values()}
        return (
            core.commit >= core.log.configured_at
            and len(voters) >= min(hosts, voters_among(hosts, leader.record.group.voters))
            and all(voter in running and core.is_caught_up(voter) for voter in voters)
        )

    def _note(self, kind: str, group: str, detail: str) -> None:
        """Only the first of its kind in a group, as the rest follow from it."""
        if (kind, group) not in self._reported:
            self._reported.add((kind, group))
            self._test.checker.note(kind, f"at {trio.current_time():.3f} s, {group} {detail}")


def _position(log: RaftLog) -> tuple[int, int]:
    return log.last_term, log.last_index


def _describe(replica: RunningReplica) -> str:
    def names(members: Iterable[MemberId]) -> str:
        return " ".join(sorted(host_of(each).short for each in members)) or "none"

    core, configuration = replica.core, replica.core.log.configuration
    return (
        f"{names([core.me])} is a {core.role.name.lower()} in term {core.term} with "
        f"{core.log.last_index} entries (voters {names(configuration.voters)}, learners "
        f"{names(configuration.learners)}, out of reach {names(core.unreachable)})"
    )
