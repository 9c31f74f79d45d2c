"""The hosts' side of a group: who is in the next view, and where the present one ends.

It runs in a Raft state machine, so there is one sequence of views, and no coordinator to fail.

A join or a removal begins a **change**. Each survivor stops, and reports what it holds. The **cut**
is the most that any survivor has reported of each sender. A survivor that is short of the cut
fetches the rest and reports again, and the next view is installed once every report equals the cut.

A failure during a change needs no new round. The failed member's report is dropped, and the cut is
made again from the others. It may fall, but never below what a survivor has delivered: a member
delivers nothing after its first report, and its reports only rise.

Removal is always safe, so timeouts may decide it. They are chosen to remove the member that is at
fault. A member that is suspected is asked to answer, and is removed if it does not. If it does, the
path between two live members is broken, and the member with the most broken paths goes.
"""

from collections import Counter

import msgspec
from msgspec.structs import replace

from ringway.groups.core.messages import Flush, Roster, Seat

# Milliseconds.
LEASE = 15_000  # from a heartbeat. It outlasts a client's search for the next Raft leader
ANSWER_TIMEOUT = 1_000  # for a suspected member's heartbeat
BROKEN_PATH_TIMEOUT = 4_000  # for a suspicion of a live member to be withdrawn
REPORT_TIMEOUT = 5_000  # for a survivor's first report


class Standing(msgspec.Struct, array_like=True):
    """What the hosts know of a member, and do not publish."""

    tenant: bytes | None
    renewed_at: int
    suspects: list[bytes] = msgspec.field(default_factory=list)
    accused_at: int | None = None
    has_answered: bool = False
    asked_at: int | None = None  # for a report, until the first one comes
    held: list[int] | None = None

    @property
    def must_answer(self) -> bool:
        return self.accused_at is not None and not self.has_answered


class Views:
    """Commands change it, and `review` then draws the consequences."""

    def __init__(self, roster: Roster, standings: dict[bytes, Standing]) -> None:
        self.roster = roster
        self.standings = standings  # of the survivors and of those that are joining, oldest first
        self.departed: list[Standing] = []

    def join(self, seat: Seat, tenant: bytes | None, now: int) -> None:
        """A peer that has restarted takes the place of the member that it was."""
        for earlier in self.roster.seats:
            if earlier.contact.id == seat.contact.id:
                self.remove(earlier.token)
        self.standings[seat.token] = Standing(tenant, now)
        self.roster = replace(self.roster, joining=(*self.roster.joining, seat), is_changing=True)

    def remove(self, token: bytes) -> None:
        roster = self.roster
        self.departed.append(self.standings.pop(token))
        joining = tuple(seat for seat in roster.joining if seat.token != token)
        if joining != roster.joining:
            self.roster = replace(roster, joining=joining)
        else:
            self.roster = replace(roster, removed=(*roster.removed, token), is_changing=True)

    def renew(self, token: bytes, suspects: list[bytes], now: int) -> None:
        standing = self.standings[token]
        standing.renewed_at, standing.suspects = now, suspects
        standing.has_answered = standing.accused_at is not None

    def report(self, token: bytes, view: int, held: list[int]) -> None:
        roster, standing = self.roster, self.standings[token]
        if roster.is_changing and view == roster.view and len(held) == len(roster.members):
            standing.held = list(map(max, held, standing.held or held))
            standing.asked_at = None

    def review(self, now: int, elected_at: int) -> int | None:
        """Return when to review again. A new Raft leader gives every timeout its full length."""
        self._note_accusations(now)
        for token, deadline in self._silences(elected_at).items():
            if deadline <= now:
                self.remove(token)
        for token, deadline in self._broken_paths(elected_at).items():
            while deadline <= now and (at_fault := self._at_fault(token)):
                self.remove(at_fault)
        self._note_accusations(now)
        while self.roster.is_changing and self._flush(now):
            pass
        accused = (token for token, each in self.standings.items() if each.must_answer)
        self.roster = replace(self.roster, accused=tuple(accused))
        deadlines = *self._silences(elected_at).values(), *self._broken_paths(elected_at).values()
        return min(deadlines, default=None)

    # Failures.

    def _silences(self, elected_at: int) -> dict[bytes, int]:
        """When each member is removed, unless the hosts hear from it."""

        def deadline(each: Standing) -> int:
            waits = (
                (each.renewed_at, LEASE),
                (each.asked_at, REPORT_TIMEOUT),
                (each.accused_at if each.must_answer else None, ANSWER_TIMEOUT),
            )
            return min(max(since, elected_at) + wait for since, wait in waits if since is not None)

        return {token: deadline(each) for token, each in self.standings.items()}

    def _broken_paths(self, elected_at: int) -> dict[bytes, int]:
        """When each suspicion of a member that has answered is judged."""
        return {
            token: max(each.accused_at, elected_at) + BROKEN_PATH_TIMEOUT
            for token, each in self.standings.items()
            if each.accused_at is not None and each.has_answered
        }

    def _accusations(self) -> list[tuple[bytes, bytes]]:
        pairs = ((by, of) for by, each in self.standings.items() for of in each.suspects)
        return [(by, of) for by, of in pairs if of in self.standings]

    def _note_accusations(self, now: int) -> None:
        accused = {of for _, of in self._accusations()}
        for token, each in self.standings.items():
            if token not in accused:
                each.accused_at, each.has_answered = None, False
            elif each.accused_at is None:
                each.accused_at = now

    def _at_fault(self, accused: bytes) -> bytes | None:
        """The live member or one of its accusers, if it still has any."""
        paths = [(by, of) for by, of in self._accusations() if self.standings[of].has_answered]
        parties = {end for path in paths if path[1] == accused for end in path}
        broken = Counter(end for path in set(map(frozenset, paths)) for end in path)
        suspected = Counter(of for _, of in paths)
        youngest_first = (token for token in reversed(self.standings) if token in parties)
        return max(youngest_first, key=lambda each: (broken[each], suspected[each]), default=None)

    # The flush.

    def _flush(self, now: int) -> bool:
        """Return whether it has installed a view."""
        reports = dict[int, list[int]]()
        for rank, seat in enumerate(self.roster.members):
            if (standing := self.standings.get(seat.token)) and standing.held is not None:
                reports[rank] = standing.held
            elif standing and standing.asked_at is None:
                standing.asked_at = now
        if len(reports) < len(self.roster.survivors):
            return False
        cut = [max(counts) for counts in zip(*reports.values(), strict=True)]
        if all(held == cut for held in reports.values()):
            self._install(cut)
            return True
        holders = [
            sender if sender in reports else next(r for r in reports if reports[r][sender] == count)
            for sender, count in enumerate(cut)
        ]
        self.roster = replace(self.roster, flush=Flush(cut, holders))
        return False

    def _install(self, cut: list[int]) -> None:
        """With no survivor, one newcomer founds the group, so that the others share its state.

        A peer that joins again waits for a view without it, so that every program sees it go.
        """
        roster, survivors = self.roster, self.roster.survivors
        view, present = roster.view + 1, {seat.contact.id for seat in roster.members}
        admitted = [seat for seat in roster.joining if seat.contact.id not in present]
        admitted = admitted if survivors else list(roster.joining[:1])
        waiting = tuple(seat for seat in roster.joining if seat not in admitted)
        members = (*survivors, *(replace(seat, since=view) for seat in admitted))
        self.roster = Roster(
            roster.version, roster.terms, view, members, cut, bool(waiting), joining=waiting
        )
        for standing in self.standings.values():
            standing.held = None
