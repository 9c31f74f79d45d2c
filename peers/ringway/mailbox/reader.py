"""One reader's dealings with a mailbox's primary.

It fetches ahead only as many events as its program gets through in a moment, so that a slow worker
holds one and others share the rest. Verdicts go out by the batch, and always before the next fetch.
"""

import functools
import math
from collections import deque

import trio

from ringway.mailbox import protocol
from ringway.mailbox.definition import NoSuchMailbox, shard_for
from ringway.mailbox.letter import Letter
from ringway.mailbox.protocol import MAX_STEWARDS, Fetch, LetterVerdict, Opened, VerdictKind
from ringway.pubsub.protocol import Published
from ringway.pubsub.validation import MAX_EVENTS
from ringway.service import PeerContext
from ringway.values import unwrap
from ringway_overlay import codec
from ringway_overlay.errors import BadInput, Denied, Error, Unavailable, afresh
from ringway_overlay.tasks import EndpointClosed, Signal, SingleFlight, jittered

_PREFETCH_TIME = 0.1  # seconds of the program's work for which events are fetched ahead
_RETRY_DELAY = 0.25  # seconds before verdicts that were not stored are sent again


class Reader:
    """The letters that one open `Mailbox` has fetched, and the verdicts that it has yet to send."""

    def __init__(self, context: PeerContext, opened: Opened, lane: str, number: int) -> None:
        self.is_leaving = False
        self.has_left = trio.Event()
        self._context = context
        self._mailbox = opened.mailbox
        self._shard = shard_for(opened.mailbox.name)
        self._lane = lane
        self._number = number
        self._fetches = 0
        self._received = {opened.primary: 0}  # the latest primary first
        self._fetching: SingleFlight[None, None] = SingleFlight(context.start)
        self._fetch_scope = trio.CancelScope()
        self._ahead: deque[Letter] = deque()
        self._arrived, self._stale = -math.inf, math.inf  # times, of those
        self._taken = 0  # since they arrived
        self._verdicts: list[LetterVerdict] = []
        self._settled = 0  # verdicts before those
        self._failure: Error | None = None  # of the last attempt to send some
        self._work, self._attempted = Signal(), Signal()

    async def take(self, most: int | None) -> list[Letter]:
        """At least one, unless it is leaving. With no `most`, one of as many as are soon needed."""
        await trio.lowlevel.checkpoint()
        while not self.is_leaving:
            self._context.trust.require()
            if trio.current_time() >= self._stale:
                self._give_back()
            if count := min(most or 1, len(self._ahead)):
                self._taken += count
                return [self._ahead.popleft() for _ in range(count)]
            await self._fetching.join(None, functools.partial(self._fetch, most))
        return []

    def hand_over(self) -> tuple[list[Letter], float]:
        """The events that it holds ahead, and when those still unseen must go to `take_back`."""
        letters, self._ahead = list(self._ahead), deque()
        self._taken += len(letters)
        return letters, self._stale

    def take_back(self, unseen: list[Letter]) -> None:
        if not self.is_leaving:
            self._taken -= len(unseen)
            self._ahead.extendleft(reversed(unseen))
            self._give_back()

    def accepts(self, letter: Letter) -> bool:
        """Whether a verdict on it can still be given here."""
        return letter._settle == self._settle and not self.is_leaving

    async def flush(self) -> None:
        goal = self._settled + len(self._verdicts)
        while self._settled < goal:
            if not self.has_left.is_set():
                await self._attempted.wait()
            if self._failure and self._settled < goal:
                raise afresh(self._failure)

    def leave(self) -> None:
        """What is unsettled then goes back to the mailbox, in the background."""
        self.is_leaving = True
        self._fetch_scope.cancel()
        self._give_back()
        self._work.notify()

    async def keep_settling(self) -> None:
        try:
            while not await self._settle_some():
                if self._failure:
                    await trio.sleep(jittered(self._context.world.random, _RETRY_DELAY))
        except Error as error:
            self._failure = error
        finally:
            self._failure = self._failure or EndpointClosed()  # for any verdicts that are left
            self.has_left.set()
            self._attempted.notify()

    async def _settle_some(self) -> bool:
        """Return whether that was the last that it has to say."""
        while not (self._verdicts or self.is_leaving):
            await self._work.wait_at_most(self._stale - trio.current_time())
            if trio.current_time() >= self._stale:
                self._give_back()
        verdicts = self._verdicts[: protocol.MAX_VERDICTS]
        is_last = self.is_leaving and len(verdicts) == len(self._verdicts)
        try:
            if self._fetches:
                request = protocol.Settle(self._turn(), verdicts, is_last)
                await self._context.ask(protocol.SETTLE, request, self._shard.position)
        except (Unavailable, Denied) as error:
            failure = type(error)(f"acknowledgements may not be stored: {error}")
            if self.is_leaving:
                raise failure from None
            self._failure, is_last = failure, False
        else:
            self._failure = None
            self._settled += len(verdicts)
            del self._verdicts[: len(verdicts)]
        self._attempted.notify()
        return is_last

    def _settle(self, verdict: LetterVerdict) -> None:
        if self.is_leaving:
            raise BadInput("the mailbox's `async with` block has ended, and gave this event back")
        self._verdicts.append(verdict)
        if verdict.kind in (VerdictKind.RETRY, VerdictKind.UNSEEN) and not verdict.delay:
            self._give_back()  # so that it comes before them again
        self._work.notify()

    def _give_back(self) -> None:
        self._verdicts += [
            LetterVerdict(letter._place, VerdictKind.UNSEEN) for letter in self._ahead
        ]
        self._ahead.clear()
        self._stale = math.inf
        self._work.notify()

    def _pace(self) -> int:
        elapsed = max(trio.current_time() - self._arrived, _PREFETCH_TIME / 2)
        return max(1, min(int(self._taken * _PREFETCH_TIME / elapsed), MAX_EVENTS))

    def _turn(self) -> protocol.FetchTurn:
        return protocol.FetchTurn(self._mailbox, self._number, self._received)

    async def _fetch(self, most: int | None) -> None:
        count = most or self._pace()
        with trio.CancelScope() as self._fetch_scope:
            await self.flush()
            if self.is_leaving:
                return
            self._fetches += 1
            request = Fetch(self._turn(), self._fetches, self._lane, count, is_ahead=not most)
            reply = await self._context.ask(protocol.FETCH, request, self._shard.position)
            await trio.lowlevel.checkpoint_if_cancelled()
            match reply:
                case protocol.Gone():
                    raise NoSuchMailbox(f"the mailbox {self._mailbox.name} has been removed")
                case protocol.Fetched(primary, parcels, ahead):
                    others = [each for each in self._received.items() if each[0] != primary]
                    self._received = dict([(primary, request.number), *others][:MAX_STEWARDS])
                    self._taken = 0
                    self._ahead.extend(letter for each in parcels for letter in self._open(each))
                    self._arrived = trio.current_time()
                    self._stale = self._arrived + ahead
                    self._work.notify()

    def _open(self, lent: protocol.Lent) -> list[Letter]:
        items = codec.decode(codec.join([item for *_, item in lent.events]), list[Published])
        unwrap(item.attributes for item in items)
        return [
            Letter(
                *(item.subject, item.attributes, item.data, lent.publisher, lent.sender, item.seq),
                deliveries=deliveries,
                _place=(lent.parcel, index),
                _settle=self._settle,
            )
            for (index, deliveries, _), item in zip(lent.events, items, strict=True)
        ]
