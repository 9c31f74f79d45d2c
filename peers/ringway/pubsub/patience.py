"""How long a publisher waits for a subscriber.

When the log is full, the publisher waits for its slowest subscriber, so that a burst loses
nothing. One that takes nothing for `PATIENCE`, or has held faster ones back for that long in all,
is skipped: the log moves on without it, and it is told what it missed.

A flush must also tell a stalled subscriber, which fails it, from a crashed one, which is owed
nothing. The first keeps sending receipts. The second falls silent, and then its lease runs out.
"""

from collections.abc import Collection

from ringway.directory import LIFETIME, SETTLING
from ringway.pubsub.feed import Feed
from ringway.pubsub.log import Log
from ringway.pubsub.protocol import RECEIPT_PERIOD

PATIENCE = 10.0

_SILENCE = 3 * RECEIPT_PERIOD
_PATIENCE_WITH_SILENCE = 2 * LIFETIME + SETTLING  # the longest that a dead lease stays listed
_SLOWEST_LINK = 64 << 10  # bytes a second; a guess


def skip_laggards(feeds: Collection[Feed], log: Log, waited: float, now: float) -> None:
    """The publisher has just waited for room: skip whoever has now had their chance."""
    starved = any(not f.backlog and f.last_queued > log.forgotten.seq for f in feeds)
    for feed in feeds:
        if not feed.skipped and feed.backlog.needs_offset < log.low_water:
            feed.held_others += waited * starved
            idle = now - feed.last_progress - _transit(feed)
            feed.skipped = max(feed.held_others, idle) >= PATIENCE


def is_worth_waiting_for(feed: Feed, flush_began: float, now: float) -> bool:
    if feed.refusal:
        return False
    if is_silent(feed, now):
        return now < max(feed.last_heard, flush_began) + _transit(feed) + _PATIENCE_WITH_SILENCE
    deadline = min(feed.last_progress, flush_began) if feed.skipped else feed.last_progress
    return now < deadline + PATIENCE


def is_silent(feed: Feed, now: float) -> bool:
    return not feed.attached or now > feed.last_heard + _SILENCE


def _transit(feed: Feed) -> float:
    """The time that a large event may need to arrive, in which no receipt can be expected."""
    has_room = feed.attached and feed.last_heard <= feed.last_progress
    return feed.backlog.arriving / _SLOWEST_LINK if has_room else 0.0
