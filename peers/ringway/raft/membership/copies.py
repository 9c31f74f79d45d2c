"""What the copies of one group show, taken together: which to go on from, and when. Pure."""

from collections import Counter
from collections.abc import Collection

from ringway.raft.protocol import Epoch, ReplicaReport, Standing


def best_copy(replicas: Collection[ReplicaReport]) -> ReplicaReport | None:
    """The longest log of the latest epoch. A damaged one is taken only if there is no other.

    An epoch that began without knowing of some copy's entries does not replace that copy. Of such
    rival histories, the one with more copies is taken, or else the one that was overlooked.
    """
    copies = [each for each in replicas if each.position[1]]
    epochs = {each.epoch for each in copies}
    current = [each for each in copies if not any(_replaces(epoch, each) for epoch in epochs)]
    counts = Counter(each.epoch for each in current)
    history = min(counts, key=lambda epoch: (-counts[epoch], epoch.number, epoch.id), default=None)
    return max(
        (each for each in copies if each.epoch == history),
        key=lambda each: (each.standing is not Standing.DAMAGED, each.position, each.member),
        default=None,
    )


def may_restart(replicas: Collection[ReplicaReport]) -> bool:
    """Whether a group that has no majority can go on by itself.

    Every voter must have a copy, if a restored one, so that no more can be learned. Half of them
    would not do, though every majority has one of those: the other half may have gone on to a
    configuration without them.
    """
    if not (best := best_copy(replicas)) or any(r.latest_epoch != best.epoch for r in replicas):
        return False
    voters = best.configuration.voters
    sound = _voters_that_are(Standing.SOUND, best, replicas)
    restored = _voters_that_are(Standing.RESTORED, best, replicas)
    return 2 * sound <= len(voters) == sound + restored


def is_superseded(replica: ReplicaReport, replicas: Collection[ReplicaReport]) -> bool:
    """Whether the group has gone on without this copy, and has several others."""
    if not (best := best_copy(replicas)) or best.epoch != replica.latest_epoch:
        return False
    sound, configuration = _voters_that_are(Standing.SOUND, best, replicas), best.configuration
    has_majority = 2 * sound > len(configuration.voters)
    return has_majority and sound > 1 and replica.member not in configuration.members


def _voters_that_are(
    standing: Standing, best: ReplicaReport, replicas: Collection[ReplicaReport]
) -> int:
    return sum(r.standing is standing and r.member in best.configuration.voters for r in replicas)


def _replaces(epoch: Epoch, replica: ReplicaReport) -> bool:
    return epoch.number > replica.epoch.number and epoch.includes(replica.position)
