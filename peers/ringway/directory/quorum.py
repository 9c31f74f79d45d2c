"""Whether a round of replies must have found every live lease of a slot. Pure.

Each live lease was stored, within the last settling time, at two of what were then the three
holders. A warm host was serving all that time, so at most one of those three ranks after the second
warm host. Reading every host up to the second warm one therefore finds a copy, even if one of them
has died, restarted, been cut off or stayed silent. If two have, the reader must wait out the
settling time.

Reading past newcomers in this way takes the place of handing leases over to them.

None of this holds while two overlays merge, as each has had three holders of its own.
"""

from collections.abc import Collection, Mapping, Sequence
from enum import Enum, auto

from ringway.directory.protocol import HOLDERS, LEASE_TTL, SETTLING_TIME, HolderStatus
from ringway_overlay.identity import Id

_MAJORITY = HOLDERS // 2 + 1


class Completeness(Enum):
    COMPLETE = auto()
    TOO_NARROW = auto()  # asking more hosts may complete it
    DOUBTFUL = auto()


def has_majority(ranked: Sequence[Id], replies: Collection[Id]) -> bool:
    holders = ranked[:HOLDERS]
    return 2 * sum(host in replies for host in holders) > len(holders)


def time_to_renew(ranked: Sequence[Id], replies: Mapping[Id, HolderStatus]) -> float:
    """The time until every live lease is at these holders, or has lapsed for being refused."""
    if is_merging(replies):
        return SETTLING_TIME + LEASE_TTL
    admitting = {host: reply for host, reply in replies.items() if not reply.refuses_clients}
    return SETTLING_TIME if has_majority(ranked, admitting) else SETTLING_TIME + LEASE_TTL


def assess(
    ranked: Sequence[Id], replies: Mapping[Id, HolderStatus], *, all_hosts: bool
) -> Completeness:
    if is_merging(replies):
        return Completeness.DOUBTFUL
    warm_hosts = 0
    lost: set[Id] = set()
    for host in ranked:
        reply = replies.get(host)
        suspects = [host, *reply.contenders] if reply else [host]
        lost.update(each for each in suspects if not _is_intact(replies.get(each)))
        warm_hosts += bool(reply and reply.warm)
        if warm_hosts == _MAJORITY:
            break
    if len(lost) > 1:
        # Where zones move, a contender may be alive, and only have dropped in rank.
        beyond_reach = all_hosts or len(lost.intersection(ranked)) > 1
        return Completeness.DOUBTFUL if beyond_reach else Completeness.TOO_NARROW
    if warm_hosts < _MAJORITY and not all_hosts:
        return Completeness.TOO_NARROW
    return Completeness.DOUBTFUL if lost and not warm_hosts else Completeness.COMPLETE


def is_steady(reply: HolderStatus) -> bool:
    """Whether a holder gives a reader no cause to wait."""
    return reply.warm and not (reply.cut_off or reply.refuses_clients or reply.merging)


def _is_intact(reply: HolderStatus | None) -> bool:
    return reply is not None and not (reply.restarted or reply.cut_off)


def is_merging(replies: Mapping[Id, HolderStatus]) -> bool:
    return any(reply.merging for reply in replies.values())
