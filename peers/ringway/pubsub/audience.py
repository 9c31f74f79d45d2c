"""The subscriptions that a publisher feeds, and how long it waits for each.

When the log is full, the publisher waits for its slowest subscriber, so that a burst loses
nothing. One that takes nothing for `PATIENCE`, or has held faster ones back for that long in all,
is skipped: the log moves on without it, and it is told what it missed.
"""

import math
from collections.abc import Callable
from typing import Any

import trio

from ringway.content import Selector
from ringway.directory import LIFETIME, SETTLING, LeaseKey
from ringway.pubsub.feed import Feed
from ringway.pubsub.log import CAPACITY, Log, Record
from ringway_overlay.errors import Unavailable
from ringway_overlay.link import Calls, Contact
from ringway_overlay.world import Signal, open_nursery

PATIENCE = 10.0

# A subscriber that is out of reach may have crashed, and then its lease runs out.
_PATIENCE_WHILE_DETACHED = LIFETIME + 3 * SETTLING
_TRIM_TO = CAPACITY * 7 // 8
_FAREWELL_TIMEOUT = 1.0


class Audience:
    def __init__(self, calls: Calls, log: Log, nursery: trio.Nursery) -> None:
        self.changed = Signal()
        self.deliveries = 0
        self.reached = 0  # subscriptions that have acknowledged an event
        self._calls = calls
        self._log = log
        self._nursery = nursery
        self._feeds: dict[LeaseKey, Feed] = {}
        self._ended: dict[LeaseKey, Feed] = {}  # which the directory may go on listing for a while

    def __contains__(self, key: LeaseKey) -> bool:
        return key in self._feeds or key in self._ended

    def add(self, subscriber: Contact, number: int, selector: Selector, owed_from: float) -> None:
        feed = Feed(subscriber, number, selector, self._log, owed_from, self._on_progress)
        self._feeds[feed.key] = feed
        self._nursery.start_soon(feed.run, self._calls)

    def prune(self, is_gone: Callable[[Feed], bool]) -> None:
        self._ended = {key: feed for key, feed in self._ended.items() if not is_gone(feed)}
        for feed in [feed for feed in self._feeds.values() if is_gone(feed)]:
            del self._feeds[feed.key]
            feed.close()
        self.changed.notify()

    def offer(self, record: Record, subject: str, attributes: dict[str, Any]) -> None:
        for feed in self._feeds.values():
            if feed.selector.matches(subject, attributes) and (
                not feed.permission or feed.permission.allows(subject, attributes)
            ):
                feed.queue(record)

    def trim(self, *, before: float, make_room: bool = False) -> None:
        """Drop events from before a time that nobody needs: all, or enough to make some room."""
        log = self._log
        needed = min((feed.needs_offset for feed in self._feeds.values()), default=math.inf)
        log.trim(below_offset=min(needed, log.end - _TRIM_TO * make_room), before=before)
        for feed in self._feeds.values():
            feed.on_log_trimmed()

    def account_for_wait(self, seconds: float) -> None:
        """The publisher has waited for room this long: skip whoever has now had their chance."""
        now, log = trio.current_time(), self._log
        feeds = self._feeds.values()
        starved = any(not f.backlog.queued and f.last_queued > log.forgotten.seq for f in feeds)
        for feed in feeds:
            if feed.needs_offset <= log.end - _TRIM_TO:
                feed.held_others += seconds * starved
                feed.skipped = feed.held_others >= PATIENCE or now >= feed.last_progress + PATIENCE

    def awaits(self, seq: int) -> bool:
        """Whether an acknowledgement up to `seq` is outstanding, and still worth waiting for."""
        return any(f.oldest_seq <= seq and not self._has_stalled(f) for f in self._feeds.values())

    def raise_for_losses(self, seq: int) -> None:
        """Raise if events up to `seq` have not reached a subscriber. A loss is reported once."""
        faults = []
        for feed in self._feeds.values():
            who = f"subscriber {feed.subscriber}"
            if feed.dropped:
                faults.append(f"{who} was too slow, and missed {feed.dropped:,} events")
                feed.dropped = 0
            elif feed.oldest_seq <= seq:
                faults.append(f"{who} {'takes no events' if feed.attached else 'is out of reach'}")
        if faults:
            raise Unavailable(f"not every event was delivered: {'; '.join(faults[:5])}")

    async def say_farewell(self) -> None:
        with trio.move_on_after(_FAREWELL_TIMEOUT):
            async with open_nursery() as nursery:
                for feed in self._feeds.values():
                    nursery.start_soon(feed.say_farewell, self._calls)

    def _has_stalled(self, feed: Feed) -> bool:
        patience = PATIENCE if feed.attached else _PATIENCE_WHILE_DETACHED
        gave_up = feed.dropped and feed.attached
        return bool(gave_up) or trio.current_time() >= feed.last_progress + patience

    def _on_progress(self, feed: Feed, settled: int) -> None:
        self.reached += settled > 0 and not feed.delivered
        self.deliveries += settled
        feed.delivered += settled
        if feed.ended and feed.key in self._feeds:
            self._ended[feed.key] = self._feeds.pop(feed.key)
        self.changed.notify()
