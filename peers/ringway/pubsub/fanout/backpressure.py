"""How long a publisher waits for a subscriber, and a sender for a relay.

When the log is full, the publisher waits for its slowest subscriber, so that a burst loses
nothing. One that takes nothing for `PATIENCE`, or has held faster ones back for that long in all,
is skipped: the log moves on without it, and it is told what it missed. An advertisement can give
its events endless patience instead, or none.

Only the publisher skips. A relay hands a laggard back to it, with the time that it has used up.

A flush must also tell a stalled subscriber, which fails it, from a crashed one, which is owed
nothing. The first keeps sending receipts. The second falls silent, and then its lease runs out.
"""

import math
from collections.abc import Collection, Iterable
from typing import Literal

from ringway.directory import LEASE_TTL, SETTLING_TIME
from ringway.pubsub.fanout.direct import SubscriberStream
from ringway.pubsub.fanout.downstream import Downstream
from ringway.pubsub.protocol import RECEIPT_PERIOD

SLOW_TIMEOUT = 10.0
MAX_INHERITED_DELAY = (
    SLOW_TIMEOUT - 1
)  # leaves a feed time to attach, so that its losses are counted
UNREACHABLE_TIMEOUT = 2 * LEASE_TTL + SETTLING_TIME  # the longest that a dead lease stays listed

Slow = Literal["wait", "skip", None]
TIMEOUT_BY_POLICY: dict[Slow, float] = {None: SLOW_TIMEOUT, "wait": math.inf, "skip": 0.0}

_SILENCE_TIMEOUT = 3 * RECEIPT_PERIOD
_MIN_BANDWIDTH = 64 << 10  # bytes a second; a guess


def needed_from(outlets: Iterable[Downstream], limit: float) -> float:
    """The offset from which the log must be kept, if that is below the limit."""
    for outlet in sorted(outlets, key=_used_up):  # those with the longest to scan come last
        used_up = _used_up(outlet)
        for record in outlet.pinned():
            if record.patience > used_up:
                limit = min(limit, record.offset)
            if record.offset >= limit and not record.gap:
                break
    return limit


def is_anyone_starved(outlets: Iterable[Downstream], since_seq: float) -> bool:
    """Whether one that wanted events lately has had them all, and could take more."""
    return any(not each.backlog and each.last_queued > since_seq for each in outlets)


def charge(pinning: Collection[Downstream], held_others: float, now: float) -> None:
    """The publisher has just waited for these: skip whoever has now had their chance."""
    for outlet in pinning:
        outlet.held_others += held_others
        if isinstance(outlet, SubscriberStream):
            outlet.skipped |= max(outlet.held_others, idle(outlet, now)) >= SLOW_TIMEOUT


def is_stuck(outlet: Downstream, now: float) -> bool:
    return outlet.unheard >= _SILENCE_TIMEOUT or (
        outlet.awaits_answer and idle(outlet, now) >= SLOW_TIMEOUT
    )


def is_worth_waiting_for(outlet: Downstream, flush_began: float, now: float) -> bool:
    if not isinstance(outlet, SubscriberStream):
        return True  # a branch gets on, or is soon dissolved
    if outlet.refusal:
        return False
    if is_silent(outlet, now):
        return now < max(outlet.last_heard, flush_began) + _transit(outlet) + UNREACHABLE_TIMEOUT
    oldest = next((record for record in outlet.backlog if not record.gap), None)
    patience = max(oldest.patience if oldest else SLOW_TIMEOUT, _SILENCE_TIMEOUT)
    since = min(outlet.last_progress, flush_began) if outlet.skipped else outlet.last_progress
    return now < since + patience


def is_silent(outlet: Downstream, now: float) -> bool:
    return not outlet.attached or now > outlet.last_heard + _SILENCE_TIMEOUT


def idle(outlet: Downstream, now: float) -> float:
    return now - outlet.last_progress - _transit(outlet)


def _used_up(outlet: Downstream) -> float:
    if not isinstance(outlet, SubscriberStream):
        return 0.0
    return math.inf if outlet.expelled else SLOW_TIMEOUT * outlet.skipped


def _transit(outlet: Downstream) -> float:
    """The time that a large event may need to arrive, in which no receipt can be expected."""
    has_room = outlet.attached and outlet.last_heard <= outlet.last_progress
    return outlet.backlog.arriving / _MIN_BANDWIDTH if has_room else 0.0
