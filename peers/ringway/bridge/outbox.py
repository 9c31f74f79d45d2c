"""Publishing from the program's threads, by the batch.

An event is checked and encoded by the thread that publishes it, and queued only if the peer could
take it without waiting. Otherwise a job first waits until that is so, or raises what `publish`
would. The peer's thread can therefore empty the queue in one go, ahead of any later job: to the
program, an event that is queued is in the log.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from ringway.bridge.bell import Bell
from ringway.bridge.engine import Engine
from ringway.bridge.steps import Latch, Steps
from ringway.pubsub import Publisher, Wait, check_wait
from ringway.pubsub.batching import Events, batches, retain_all
from ringway.pubsub.completion import Awaited
from ringway.pubsub.events import Attributes, Data, pack_event
from ringway.pubsub.log import RECORD_OVERHEAD
from ringway.pubsub.offering import Offering
from ringway.pubsub.protocol import Published
from ringway.pubsub.publisher import Cover
from ringway_overlay.access import Trust
from ringway_overlay.packing import pack, unpack

CAPACITY = 256 << 10  # by which the log may run over, with one more event for each caller
YIELD_EVERY = 256  # events, for a program whose other tasks wait meanwhile

# The offerings that take events at once. A new mapping ends all that was granted under the old.
_Ready = dict[Cover, tuple[Offering, ...]]

_NO_WAIT = Latch()
_NO_WAIT.set()


class _Queued(NamedTuple):
    seq: int  # that it was encoded with
    offering: Offering
    item: bytes
    subject: str
    attributes: dict[str, Any]
    awaited: Awaited | None


class Outbox:
    def __init__(self, engine: Engine, publisher: Publisher, trust: Trust) -> None:
        self._engine = engine
        self._publisher = publisher
        self._lock = threading.Lock()
        self._queue: list[_Queued] = []
        self._first_seq = 1  # that the queue's first event is likely to get
        self._room = 0
        self._ready: _Ready = {}
        self._pauses = 0
        self._on_queued = Bell(engine, self._empty)
        trust.on_change.append(self._start_over)

    def offer(
        self,
        cover: Cover,
        subject: str,
        attributes: Attributes | None,
        data: Data,
        awaited: Awaited | None = None,
    ) -> bool:
        """Publish an event if that takes no waiting."""
        ready = self._ready
        if self._room > 0 and not self._engine.is_forked:
            checked = self._publisher.check(subject, attributes)
            for offering in ready.get(cover, ()):
                if offering.is_stored and offering.selector.matches(subject, checked):
                    return self._put(ready, offering, subject, checked, data, awaited)
        return False

    def publish_many(self, cover: Cover, events: Events, wait: Wait, retain: bool) -> Steps[None]:
        """The program's iterable is read by the program's thread."""
        check_wait(wait)
        awaited = None if wait == "buffered" else Awaited()
        if retain:
            for batch in batches(lambda *event: (None, self._publisher.check(*event)), events):
                copies = [each[1:] for each in batch]
                yield from self._engine.run(functools.partial(self._retain, cover, copies, awaited))
        else:
            for count, (subject, attributes, data) in enumerate(events, 1):
                if not count % YIELD_EVERY:
                    yield _NO_WAIT
                if not self.offer(cover, subject, attributes, data, awaited):
                    yield from self._wait_and_put(cover, subject, attributes, data, awaited)
        if awaited:
            yield from self._engine.run(lambda: self._publisher.wait_for(wait, awaited))

    def _wait_and_put(
        self,
        cover: Cover,
        subject: str,
        attributes: Attributes | None,
        data: Data,
        awaited: Awaited | None,
    ) -> Steps[None]:
        checked = self._publisher.check(subject, attributes)
        admit = functools.partial(self._admit, cover, subject, checked, data, awaited)
        while grant := (yield from self._engine.run(admit)):
            if self._put(*grant, subject, checked, data, awaited):
                return

    def _put(
        self,
        ready: _Ready,
        offering: Offering,
        subject: str,
        attributes: dict[str, Any],
        data: Data,
        awaited: Awaited | None,
    ) -> bool:
        seq = self._first_seq + len(self._queue)
        item = pack_event(seq, subject, attributes, data)
        queued = _Queued(seq, offering, item, subject, attributes, awaited)
        weight = len(item) + RECORD_OVERHEAD
        try:
            with self._lock:  # no call in here: a signal's handler could run at one, and deadlock
                if ready is not self._ready:
                    return False
                self._queue += [queued]
                self._room -= weight
        finally:
            self._on_queued.ring()
        return True

    # The rest runs on the peer's thread.

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """The queue stays empty, and each event is published by a job of its own."""
        self._start_over()
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1

    def close(self) -> None:
        self._start_over()
        self._pauses += 1

    async def _admit(
        self,
        cover: Cover,
        subject: str,
        attributes: dict[str, Any],
        data: Data,
        awaited: Awaited | None,
    ) -> tuple[_Ready, Offering] | None:
        """Return once the event may be queued, or with None once it is published."""
        offering, ready = cover(subject, attributes)[0], self._ready
        if self._pauses:
            item = await self._publisher.publish(offering, subject, attributes, data)
            if awaited:
                awaited.add(self._publisher.queue.last_seq, item)
            return None
        await self._publisher.wait_until_ready(offering, subject, attributes)
        if offering not in (known := ready.get(cover, ())):
            ready[cover] = (offering, *(each for each in known if each.is_stored))
        self._empty()
        return ready, offering

    async def _retain(self, cover: Cover, events: Events, awaited: Awaited | None) -> None:
        with self.paused():  # they have their seqs while they are being stored
            await retain_all(self._publisher, cover, events, awaited)

    def _start_over(self) -> None:
        with self._lock:
            self._ready = {}
        self._empty()

    def _empty(self) -> None:
        publisher = self._publisher
        self._on_queued.arm()
        with self._lock:
            queue, self._queue = self._queue, []
            first_seq = publisher.queue.last_seq + 1
            self._first_seq = first_seq + len(queue)
        items = []
        for seq, each in enumerate(queue, first_seq):
            items.append(each.item if each.seq == seq else _renumbered(each.item, seq))
            if each.awaited:
                each.awaited.add(seq, items[-1])
        if queue:
            _, offerings, _, subjects, attributes, _ = zip(*queue, strict=True)
            publisher.queue.put_all(offerings, items, subjects, attributes)
        with self._lock:
            self._room = CAPACITY if publisher.has_room else 0


def _renumbered(item: bytes, seq: int) -> bytes:
    return pack(msgspec.structs.replace(unpack(item, Published), seq=seq))
