"""Publishing from the program's threads, by the batch.

An event is checked and encoded by the thread that publishes it, and put in the chute only if the
peer could take it without waiting. Otherwise a job first waits until that is so, or raises what
`publish` would.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from ringway.bridge.chute import Chute, Ready
from ringway.bridge.engine import Engine
from ringway.bridge.steps import Latch, Steps
from ringway.pubsub import Publisher, Wait, check_wait
from ringway.pubsub.batching import Events, batches, retain_all
from ringway.pubsub.columns import SHORTEST_RUN, pack_leading
from ringway.pubsub.completion import Awaited
from ringway.pubsub.events import Attributes, Data
from ringway.pubsub.offering import Offering
from ringway.pubsub.publisher import Covering
from ringway_overlay.access import Trust
from ringway_overlay.errors import Error

YIELD_EVERY = 256  # events, for a program whose other tasks wait meanwhile

_NO_WAIT = Latch()
_NO_WAIT.set()


class _NotReady(Error):
    """Only the peer's thread can find or make the offering for this event."""


class Outbox:
    def __init__(self, engine: Engine, publisher: Publisher, trust: Trust) -> None:
        self._engine = engine
        self._publisher = publisher
        self._chute = Chute(engine, publisher)
        self._pauses = 0
        trust.on_change.append(self._chute.start_over)

    def offer(
        self,
        cover: Covering,
        subject: str,
        attributes: Attributes | None,
        data: Data,
        awaited: Awaited | None = None,
    ) -> bool:
        """Publish an event if that takes no waiting."""
        chute = self._chute
        if chute.room <= 0 or self._engine.is_forked:
            return False
        try:
            offering, checked = self._cover(ready := chute.ready, cover, subject, attributes)
        except _NotReady:
            return False
        return chute.put(ready, offering, subject, checked, data, awaited)

    def publish_many(
        self, cover: Covering, events: Events, wait: Wait, retain: bool
    ) -> Steps[None]:
        """The program's iterable is read by the program's thread."""
        check_wait(wait)
        awaited = None if wait == "buffered" else Awaited()
        if retain:
            for batch in batches(lambda *event: (None, self._publisher.check(*event)), events):
                copies = [each[1:] for each in batch]
                yield from self._engine.run(functools.partial(self._retain, cover, copies, awaited))
        elif isinstance(events, list | tuple) and len(events) >= SHORTEST_RUN:
            yield from self._publish_in_runs(cover, events, awaited)
        else:
            yield from self._publish_each(cover, events, awaited)
        if awaited:
            yield from self._engine.run(lambda: self._publisher.wait_for(wait, awaited))

    def _publish_in_runs(
        self, cover: Covering, events: Sequence[Any], awaited: Awaited | None
    ) -> Steps[None]:
        """The first of each run goes alone, as it may have to wait for room or for its offering."""
        at = 0
        while run := events[at : at + YIELD_EVERY]:
            yield from self._publish_each(cover, run[:1], awaited)
            if done := self._offer_leading(cover, run[1:], awaited):
                at += 1 + done
            else:
                yield from self._publish_each(cover, run[1:], awaited)
                at += len(run)
            yield _NO_WAIT

    def _publish_each(
        self, cover: Covering, events: Events, awaited: Awaited | None
    ) -> Steps[None]:
        for count, (subject, attributes, data) in enumerate(events, 1):
            if not count % YIELD_EVERY:
                yield _NO_WAIT
            if not self.offer(cover, subject, attributes, data, awaited):
                yield from self._wait_and_put(cover, subject, attributes, data, awaited)

    def _offer_leading(
        self, cover: Covering, events: Sequence[Any], awaited: Awaited | None
    ) -> int:
        """Publish the first so many events, or none, without waiting."""
        chute = self._chute
        ready, seq, room = chute.ready, chute.next_seq, chute.room
        covering = functools.partial(self._cover, ready, cover)
        run = pack_leading(self._publisher.permission, covering, events, seq, room)
        return len(run.items) if run and chute.put_all(ready, run, seq, room, awaited) else 0

    def _cover(
        self, ready: Ready, cover: Covering, subject: str, attributes: Attributes | None
    ) -> tuple[Offering, dict[str, Any]]:
        """Stands in for `cover`, which only the peer's thread may call."""
        checked = self._publisher.check(subject, attributes)
        for offering in ready.offerings.get(cover, ()):
            if offering.is_stored and offering.selector.matches(subject, checked):
                return offering, checked
        raise _NotReady

    def _wait_and_put(
        self,
        cover: Covering,
        subject: str,
        attributes: Attributes | None,
        data: Data,
        awaited: Awaited | None,
    ) -> Steps[None]:
        checked = self._publisher.check(subject, attributes)
        admit = functools.partial(self._admit, cover, subject, checked, data, awaited)
        while grant := (yield from self._engine.run(admit)):
            if self._chute.put(*grant, subject, checked, data, awaited):
                return

    # The rest runs on the peer's thread.

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """The chute stays empty, and each event is published by a job of its own."""
        self._chute.start_over()
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1

    def close(self) -> None:
        self._chute.start_over()
        self._pauses += 1

    async def _admit(
        self,
        cover: Covering,
        subject: str,
        attributes: dict[str, Any],
        data: Data,
        awaited: Awaited | None,
    ) -> tuple[Ready, Offering] | None:
        """Return once the event may be put, or with None once it is published."""
        offering, ready = cover(subject, attributes)[0], self._chute.ready
        if self._pauses:
            item = await self._publisher.publish(offering, subject, attributes, data)
            if awaited:
                awaited.add(self._publisher.queue.last_seq, item)
            return None
        await self._publisher.wait_until_ready(offering, subject, attributes)
        if offering not in (known := ready.offerings.get(cover, ())):
            ready.offerings[cover] = (offering, *(each for each in known if each.is_stored))
        self._chute.empty()
        return ready, offering

    async def _retain(self, cover: Covering, events: Events, awaited: Awaited | None) -> None:
        with self.paused():  # they have their seqs while they are being stored
            await retain_all(self._publisher, cover, events, awaited)
