"""Whether a round of asking must have found every live lease of the other side. Pure.

Each such lease was stored, within the last settling period, at two of what were then the three
holders. A veteran was serving all that time, so at most one of those three ranks after the second
veteran. Reading every host up to that veteran therefore finds a copy, even if one host there has
died, restarted, been cut off or stayed silent. If two have, only waiting out the period will do.

Reading past newcomers in this way does the work of handing leases over to them.

None of this holds while two overlays merge, as each has had three holders of its own.
"""

from collections.abc import Mapping, Sequence
from enum import Enum, auto

from ringway.directory.protocol import COPIES, LIFETIME, SETTLING, Standing
from ringway_overlay.identity import Id

_MAJORITY = COPIES // 2 + 1


class Reading(Enum):
    COMPLETE = auto()
    TOO_NARROW = auto()  # asking more hosts may complete it
    DOUBTFUL = auto()


def has_majority(ranked: Sequence[Id], replies: Mapping[Id, Standing]) -> bool:
    holders = ranked[:COPIES]
    return 2 * sum(host in replies for host in holders) > len(holders)


def time_to_renew(ranked: Sequence[Id], replies: Mapping[Id, Standing]) -> float:
    """Until every live lease is at these holders. A client that they shut out for longer lapses."""
    if is_merging(replies):
        return SETTLING + LIFETIME
    admitting = {host: reply for host, reply in replies.items() if not reply.shut}
    return SETTLING if has_majority(ranked, admitting) else SETTLING + LIFETIME


def assess(ranked: Sequence[Id], replies: Mapping[Id, Standing], *, all_hosts: bool) -> Reading:
    if is_merging(replies):
        return Reading.DOUBTFUL
    veterans = 0
    lost: set[Id] = set()
    for host in ranked:
        reply = replies.get(host)
        suspects = [host, *reply.rivals] if reply else [host]
        lost.update(each for each in suspects if not _is_intact(replies.get(each)))
        veterans += bool(reply and reply.veteran)
        if veterans == _MAJORITY:
            break
    if len(lost) > 1:
        # Where zones move, a rival may be alive, and only have dropped in rank.
        beyond_reach = all_hosts or len(lost.intersection(ranked)) > 1
        return Reading.DOUBTFUL if beyond_reach else Reading.TOO_NARROW
    if veterans < _MAJORITY and not all_hosts:
        return Reading.TOO_NARROW
    return Reading.DOUBTFUL if lost and not veterans else Reading.COMPLETE


def _is_intact(reply: Standing | None) -> bool:
    return reply is not None and not (reply.amnesiac or reply.cut_off)


def is_merging(replies: Mapping[Id, Standing]) -> bool:
    return any(reply.merging for reply in replies.values())
