"""Bugs that Raft libraries have had, for the checker to catch."""

from ringway.raft.core import HardState, Raft

from .group import Disk
from .schedules import FAULTS


class ForgetsItsVote(Raft):
    def __init__(self, me, state, *rest):
        super().__init__(me, HardState(state.term), *rest)


class CommitsAnEarlierTerm(Raft):
    def _may_commit(self, index):
        return True


class ReadsWithNoQuorum(Raft):
    def _read_round_of(self, member):
        return self._read_round + 1


class AcknowledgesBeforeItsSync(Raft):
    def take_write(self):
        write = super().take_write()
        if write and not write.snapshot:
            self.log.saved = self.log.handed_out
        return write

    def take_committed(self):
        return [] if self._write else super().take_committed()


class VotesForAShorterLog(Raft):
    def _is_up_to_date(self, request):
        return request.last_term >= self.log.last_term


def wipe_and_keep_the_id(group, member):
    if sum(not each.disk.checkpoint.index for each in group) == 0 and len(group.members) > 2:
        member.disk = Disk()
        group.restart(member)


PLANTED = {
    "a vote that is not saved": {"core": ForgetsItsVote},
    "a commit of an earlier term's entry": {"core": CommitsAnEarlierTerm},
    "a read with no quorum": {"core": ReadsWithNoQuorum},
    "an acknowledgement before the sync": {"core": AcknowledgesBeforeItsSync},
    "a vote for a shorter log": {"core": VotesForAShorterLog},
    "a wiped voter that votes": {"faults": [*FAULTS, wipe_and_keep_the_id]},
}
