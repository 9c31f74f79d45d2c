"""One subscription's place among the retained events.

The invariant: on each subject the program gets retained events in order of position, each once.
Everything up to the cursor has been queued or passed over, and beyond it, each subject has a last
position that came live. A live event names the position before it on its subject. If that is
accounted for, the event is queued at once. If not, the group is first asked for what is missing.

The follower also waits on the group itself, and reads on from the cursor when that has moved. So
the subscription ends on each subject's last event, though the publisher crashed after storing it,
or was out of reach. It never takes an event that is still on its way from the publisher, since that
would overtake the publisher's earlier events.
"""

import contextlib
import math

import trio

from ringway.content import Selector
from ringway.pubsub import Event, Missed
from ringway.pubsub.events import UNKNOWN
from ringway.pubsub.hooks import LiveEvents
from ringway.pubsub.protocol import Interest, Origin, Published
from ringway.streams.retained.client import RetainedClient, weight_of
from ringway.streams.retained.commands import (
    AwaitRetained,
    ReadRetainedChanges,
    RetainedEvent,
    RetainedPage,
)
from ringway_overlay.errors import Error
from ringway_overlay.identity import Id
from ringway_overlay.tasks import Signal, retry

_LIVE_DELAY = 1.0  # seconds in which a stored event is expected to come live
_FETCH_TIMEOUT = 2.0  # for the group, while a publisher's later events wait for a missing one
_POLL_INTERVAL = 0.25  # of whether an event is still on its way
_RETRY_DELAY = 5.0  # after a refusal, which a renewal of the capability may mend
_SPARE_MARKS = 65_536  # beyond those of the events that a subscription begins with


class Replaced(Missed):
    """A subscription was so far behind that the group no longer had some changes."""

    def __str__(self) -> str:
        return "retained events were replaced before they could be delivered"


class Follower:
    def __init__(self, client: RetainedClient, selector: Selector, live: LiveEvents) -> None:
        self._client, self._selector, self._live = client, selector, live
        self._cursor = 0
        self._last: dict[str, int] = {}  # position of each subject that has had one since `_floor`
        self._floor = 0  # the cursor, when that was last emptied
        self._trimmed = 0  # the group may have dropped changes up to here
        self._awaited: RetainedEvent | None = None  # which is next, and on its way
        # The seq of each event that came from the group, by its publisher's run and its subject.
        self._marks: dict[tuple[tuple[Id, bytes], str], int] = {}
        self._most_marks = _SPARE_MARKS
        self._is_stuck = False  # the group did not answer in time, and has not since
        self._admitted = Signal()
        self._scope = trio.CancelScope()

    async def start(self) -> list[Event]:
        listing = await self._client.list(self._selector)
        self._cursor = self._floor = listing.position
        self._most_marks += len(listing.events)
        for retained, event in listing.events:
            self._note(retained, event)
        if not self._client.is_live_only:
            self._client.context.start(self._run)
        return [event for _, event in sorted(listing.events, key=lambda each: each[0].position)]

    def close(self) -> None:
        self._scope.cancel()

    def lacks_predecessor(self, event: Published) -> bool:
        return event.retained is not None and event.retained.previous > self._known(event.subject)

    async def fetch_predecessor(self, event: Published) -> bool:
        if not event.retained or not self.lacks_predecessor(event) or self._is_stuck:
            return True
        with contextlib.suppress(Error), trio.move_on_after(_FETCH_TIMEOUT):
            if (latest := await self._read_page(event.retained.previous)) is None:
                await self._admitted.wait_at_most(_POLL_INTERVAL)
            is_false = latest is not None and event.retained.previous > latest
            return is_false or not self.lacks_predecessor(event)
        self._is_stuck = True
        return True

    def admit(self, origin: Origin, event: Published) -> bool:
        if not (place := event.retained):
            return event.seq > self._marks.get((origin.run, event.subject), 0)
        if is_next := place.previous <= self._known(event.subject) < place.position:
            if place.previous <= self._trimmed:
                self._report_gap(event.subject, place.previous)
            self._last[event.subject] = place.position
            self._admitted.notify()
        return is_next

    def _known(self, subject: str) -> int:
        return max(self._cursor, self._last.get(subject, 0))

    def _note(self, retained: RetainedEvent, event: Event) -> None:
        self._last[event.subject] = retained.position
        self._marks[retained.batch.origin.run, event.subject] = event.seq
        if len(self._marks) > self._most_marks:
            self._marks = dict([*self._marks.items()][_SPARE_MARKS // 2 :])

    def _report_gap(self, subject: str, previous: int) -> None:
        """If an event that the group no longer has was never queued."""
        if previous > max(self._floor, self._last.get(subject, 0)):
            self._live.queue.add([Replaced(UNKNOWN, None)])

    async def _run(self) -> None:
        with self._scope:
            while True:
                try:
                    await retry(self._client.context.world.random, self._follow)
                except Error:
                    await trio.sleep(_RETRY_DELAY)

    async def _follow(self) -> None:
        question = AwaitRetained(self._selector.pattern.text, self._cursor)
        goal = await (await self._client.group()).ask(question, int, is_wait=True)
        await trio.sleep(_LIVE_DELAY)
        claimed, latest = dict(self._last), math.inf
        while self._cursor < min(goal, latest):
            await self._live.queue.wait_for_room(math.inf)
            if (found := await self._read_page(goal)) is None:
                await trio.sleep(_POLL_INTERVAL)
            latest = latest if found is None else found
        # A publisher is believed about its event's position, until the group shows it to be false.
        false = {subject for subject, position in claimed.items() if position > latest}
        self._floor, kept = self._cursor, self._last.items()
        self._last = {s: at for s, at in kept if at > self._floor and s not in false}

    async def _read_page(self, through: int) -> int | None:
        """Return the group's latest position, or None if live events must come first.

        Two reads may be under way at once, so each event is looked at only as it is queued.
        """
        if (awaited := self._awaited) and awaited.position <= through and self._is_coming(awaited):
            return None
        question = ReadRetainedChanges(Interest.of(self._selector), (), self._cursor, through)
        page = await (await self._client.group()).ask(question, RetainedPage)
        self._is_stuck = False
        wanted = [each for each in page.events if each.position > self._known(each.subject)]
        awaited = self._awaited = next(filter(self._is_coming, wanted), None)
        if page.trimmed > self._cursor and (awaited or self._live.is_held_up):
            return None  # publishers may still have what the group has dropped
        self._trimmed = max(self._trimmed, page.trimmed)
        end = awaited.position - 1 if awaited else page.through
        opened = await self._client.open([each for each in wanted if each.position <= end])
        for retained, event in opened or ():
            if retained.position > self._known(event.subject):
                if retained.replaces:
                    self._report_gap(event.subject, retained.previous)
                self._note(retained, event)
                self._live.queue.add([event], weight_of((retained, event)))
        if opened is not None:
            self._cursor = max(self._cursor, end)
        return None if awaited else page.last

    def _is_coming(self, retained: RetainedEvent) -> bool:
        seq = retained.batch.heads()[0].seq
        return self._live.is_on_its_way(retained.batch.origin, seq)
