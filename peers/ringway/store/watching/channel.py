"""Where a watch's cursors meet its reader."""

import math
from collections import deque
from dataclasses import dataclass, field
from itertools import islice, takewhile

import trio

from ringway.store.guarantees import SessionVectors
from ringway.store.shard import Found, ShardId, Vector, covers
from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.tasks import Signal


@dataclass
class Offer:
    """Keys of one shard that were read together. The channel moves them from `keys` to `taken`."""

    shard: ShardId
    keys: deque[Found]
    as_of: Vector
    taken: list[Found] = field(default_factory=list)
    lacks: Vector | None = None  # the vector at which the next key must be read again
    answered: trio.Event = field(default_factory=trio.Event)


class WatchChannel:
    """An unbuffered channel of keys and errors. A cursor waits until its keys are taken.

    A key is checked against the session as it is taken, since the session may have moved on while
    the key waited.
    """

    def __init__(self, session: SessionVectors) -> None:
        self._session = session
        self._offers: deque[Offer] = deque()
        self._stalls: dict[ShardId, str] = {}
        self._missed: str | None = None
        self._end: Error | None = None
        self._changed = Signal()

    @property
    def now(self) -> float:
        """A count that rises whenever a key that was checked may no longer be given."""
        return math.inf if self._end else self._session.steps

    async def offer(self, offer: Offer) -> None:
        """Return once all the keys are taken, or the next is too old for the session."""
        self._offers.append(offer)
        self._changed.notify()
        await offer.answered.wait()

    def report_stall(self, shard: ShardId, reason: str) -> None:
        self._stalls[shard] = reason
        self._changed.notify()

    def withdraw_stall(self, shard: ShardId) -> None:
        """A stall that ends before the reader has heard of it is never reported."""
        self._stalls.pop(shard, None)

    def report_missed_deletions(self, shard: ShardId) -> None:
        self._missed = (
            f"the watch may have missed deletions in {shard}: it was out of touch, or unread, for "
            "longer than they are remembered. List the keys to see which are left"
        )
        self._changed.notify()

    def report_lost_writes(self, shard: ShardId) -> None:
        self._missed = (
            f"{shard} was recovered without writes that the watch had seen, so keys may have gone "
            "back to earlier values. List the keys to see how they stand"
        )
        self._changed.notify()

    def end(self, error: Error) -> None:
        self._end = error
        self._changed.notify()

    async def wait_for_key(self) -> None:
        """Return once the next key is no older than what the session had seen at this call."""
        await trio.lowlevel.checkpoint()
        # Fixed when first needed, or a session that never stops writing could starve its watch.
        needs: dict[ShardId, Vector] = {}
        while True:
            self._raise_any_error()
            if not self._offers:
                await self._changed.wait()
                continue
            offer = self._offers[0]
            needed = needs.setdefault(offer.shard, self._session.before_reading(offer.shard))
            if covers(offer.as_of, needed):
                return
            offer.lacks = needed
            self._offers.popleft().answered.set()

    def peek_first(self) -> Found:
        """The key that `wait_for_key` has just found. It counts as read, but stays here."""
        offer = self._offers[0]
        self._session.note_read(offer.shard, (found := offer.keys[0]).vector)
        return found

    def peek(self, most: int) -> list[Found]:
        """Likewise the next keys, as far as they suit the session as it is now."""
        session = self._session
        suitable = takewhile(
            lambda offer: covers(offer.as_of, session.before_reading(offer.shard)), self._offers
        )
        keys = [*islice(((each.shard, found) for each in suitable for found in each.keys), most)]
        for shard, found in keys:
            session.note_read(shard, found.vector)
        return [found for _, found in keys]

    def skip(self, count: int) -> None:
        """Remove keys that the reader has had."""
        for _ in range(count):
            offer = self._offers[0]
            offer.taken.append(offer.keys.popleft())
            if not offer.keys:
                self._offers.popleft().answered.set()

    def _raise_any_error(self) -> None:
        if self._end:
            raise self._end.with_traceback(None)
        if missed := self._missed:
            self._missed = None
            raise Unavailable(missed)
        if stalls := list(self._stalls.values()):
            self._stalls.clear()
            raise Unavailable(stalls[0])
