"""Deciding who should be in a group, one safe step at a time. Pure.

A new member joins as a learner, and gets its vote once it has caught up. Only then does the voter
that it replaces go. So a group never shrinks on suspicion, and a mistake costs only a copy. With no
spare host, a voter is dropped only on its own word: it is retired, or it is one of two and leaving.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass

from ringway.raft.core.messages import Configuration, MemberId


class MemberHealth(enum.IntEnum):
    """As its leader sees it, from the best to the first that should go."""

    SOUND = enum.auto()
    BEHIND = enum.auto()
    LEAVING = enum.auto()  # its host is about to stop, and may well come back
    SILENT = enum.auto()  # not for long enough to be worth a copy
    RETIRED = enum.auto()
    DEAD = enum.auto()
    ABSENT = enum.auto()  # its host answers, and has lost it


class MembershipStep(enum.Enum):
    RECRUIT = enum.auto()  # a spare host, as a learner
    WAIT = enum.auto()  # for a learner to catch up


@dataclass(frozen=True)
class NewMembers:
    voters: tuple[MemberId, ...]
    learners: tuple[MemberId, ...]


def voters_among(hosts: int, most: int) -> int:
    """3 voters, even with fewer hosts; 5 from five hosts; and then about half of the hosts."""
    return min(most, 3 if hosts < 5 else max(5, hosts // 2 | 1))


def next_step(
    configuration: Configuration,
    health: Mapping[MemberId, MemberHealth],
    size: int,
    *,
    has_spare: bool,
) -> NewMembers | MembershipStep | None:
    """None if the group is as good as it can be made."""
    voters, learners = configuration.voters, configuration.learners
    sound = [each for each in voters if health[each] <= MemberHealth.BEHIND]
    is_at_risk = MemberHealth.LEAVING in map(health.get, voters) and 2 * len(sound) <= len(voters)
    kept = sound if is_at_risk else [v for v in voters if health[v] < MemberHealth.RETIRED]
    worst = max(voters, key=health.__getitem__)
    others = tuple(each for each in voters if each != worst)
    useful = tuple(each for each in learners if health[each] <= MemberHealth.BEHIND)

    if worst not in kept and len(voters) > size:
        return NewMembers(others, learners)
    if len(kept) >= size:
        return NewMembers(voters, ()) if learners else None
    if ready := next((each for each in useful if health[each] is MemberHealth.SOUND), None):
        return NewMembers((*voters, ready), tuple(each for each in learners if each != ready))
    if useful:
        return MembershipStep.WAIT
    if has_spare:
        return MembershipStep.RECRUIT
    # A learner that is only down stays, since it would return with most of the data.
    if gone := [each for each in voters + learners if health[each] is MemberHealth.RETIRED]:
        staying = tuple(each for each in voters if each != gone[0])
        return NewMembers(staying, tuple(e for e in learners if e != gone[0])) if staying else None
    if len(voters) == 2 and is_at_risk and sound:
        return NewMembers(others, (*learners, worst))
    return None
