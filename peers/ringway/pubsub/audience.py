"""The subscriptions that a publisher feeds."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import trio

from ringway.content import Selector
from ringway.directory import LeaseKey
from ringway.pubsub import patience
from ringway.pubsub.feed import Feed
from ringway.pubsub.log import Log, Record
from ringway_overlay.errors import Unavailable
from ringway_overlay.link import Calls, Contact
from ringway_overlay.world import Signal, open_nursery

_MAX_BOOKMARKS = 10_000
_MAX_FAULTS_NAMED = 5
_FAREWELL_TIMEOUT = 3.0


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
        self._bookmarks: dict[LeaseKey, int] = {}  # how far those that were taken for dead had got

    def __contains__(self, key: LeaseKey) -> bool:
        return key in self._feeds or key in self._ended

    def __iter__(self) -> Iterator[Feed]:
        return iter(self._feeds.values())

    def add(
        self, subscriber: Contact, number: int, selector: Selector, *, after: int, since: float
    ) -> None:
        if (bookmark := self._bookmarks.pop((subscriber.id, number), None)) is not None:
            after, since = bookmark, -math.inf
        feed = Feed(
            subscriber, number, selector, self._log, self._on_change, after=after, since=since
        )
        self._feeds[feed.key] = feed
        self._nursery.start_soon(feed.run, self._calls)

    async def wait_until_attached(self, key: LeaseKey) -> None:
        while (feed := self._feeds.get(key)) and not (feed.attached or feed.refusal):
            await self.changed.wait()

    def prune(self, is_gone: Callable[[Feed], bool]) -> None:
        self._ended = {key: feed for key, feed in self._ended.items() if not is_gone(feed)}
        for feed in [feed for feed in self if is_gone(feed)]:
            del self._feeds[feed.key]
            if not feed.attached:
                self._bookmarks[feed.key] = feed.complete_through
                if len(self._bookmarks) > _MAX_BOOKMARKS:
                    del self._bookmarks[next(iter(self._bookmarks))]
            feed.close()
        self.changed.notify()

    def offer(self, record: Record, subject: str, attributes: dict[str, Any]) -> None:
        for feed in self._feeds.values():
            if feed.wants(subject, attributes):
                feed.queue(record)

    def trim(self, *, below_offset: float = math.inf, before: float) -> None:
        """Within those bounds, drop the events that only skipped subscribers still need."""
        needed = (feed.backlog.needs_offset for feed in self if not feed.skipped)
        self._log.trim(below_offset=min([below_offset, *needed]), before=before)
        for feed in self:
            feed.on_log_trimmed()

    def skip_laggards(self, waited: float) -> None:
        patience.skip_laggards(self._feeds.values(), self._log, waited, trio.current_time())

    def awaits(self, seq: int, flush_began: float) -> bool:
        """Whether an acknowledgement up to `seq` is outstanding, and still worth waiting for."""
        now = trio.current_time()
        behind = (feed for feed in self if feed.backlog.oldest_seq <= seq)
        return any(patience.is_worth_waiting_for(feed, flush_began, now) for feed in behind)

    def raise_for_losses(self, seq: int) -> None:
        """Raise if events up to `seq` have not reached a subscriber. A loss is reported once."""
        faults = []
        for feed in self:
            who = f"subscriber {feed.subscriber}"
            if feed.dropped:
                faults.append(f"{who} was too slow, and missed {feed.dropped:,} events")
                feed.dropped = 0
            elif feed.backlog.oldest_seq <= seq:
                if feed.refusal:
                    raise feed.refusal
                silent = patience.is_silent(feed, trio.current_time())
                faults.append(f"{who} {'is out of reach' if silent else 'is not keeping up'}")
        if faults:
            named = "; ".join(faults[:_MAX_FAULTS_NAMED])
            raise Unavailable(f"not every event was delivered: {named}")

    async def say_farewell(self) -> None:
        with trio.move_on_after(_FAREWELL_TIMEOUT):
            async with open_nursery() as nursery:
                for feed in self:
                    nursery.start_soon(feed.say_farewell, self._calls)

    def _on_change(self, feed: Feed, delivered: int) -> None:
        self.reached += delivered > 0 and not feed.delivered
        self.deliveries += delivered
        feed.delivered += delivered
        if feed.ended and self._feeds.get(feed.key) is feed:  # else it is closed, maybe replaced
            self._ended[feed.key] = self._feeds.pop(feed.key)
        self.changed.notify()
