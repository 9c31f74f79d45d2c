"""Publishing and reading on a test's behalf, and keeping the history of it."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import trio

from ringway.content import Selector
from ringway.pubsub import Missed
from ringway.testing.deliveries.record import (
    SERIAL_SIZE,
    Outlet,
    Party,
    Publication,
    Reading,
    Record,
)
from ringway.testing.deliveries.verdict import Verdict, judge
from ringway.testing.moments import Outage, Span, during, now
from ringway_overlay.errors import Error


class Deliveries:
    """Publish, flush and read through this, tell it of crashes and outages, and get a `verdict`.

    A call that raises one of Ringway's errors is counted in `errors`, and returns.
    """

    def __init__(self) -> None:
        self.published = 0
        self.errors: Counter[tuple[str, str]] = Counter()  # by call and message
        self._record = Record()
        self._unflushed: dict[Party, list[Publication]] = defaultdict(list)

    async def publish(
        self,
        peer: Party,
        subject: str,
        attributes: Mapping[str, Any],
        *,
        size: int = SERIAL_SIZE,
        through: Outlet | None = None,
    ) -> None:
        """Publish an event with so many bytes of data, perhaps through an advertisement."""
        serial = len(self._record.publications).to_bytes(SERIAL_SIZE)
        event = Publication(peer, subject, dict(attributes), serial.ljust(size), now())
        self._record.publications[serial] = event
        with self.attempt(peer, "publish"):
            await (through or peer).publish(subject, attributes, event.data)
            event.returned = now()
            self._unflushed[peer].append(event)
            self.published += 1

    async def flush(self, peer: Party) -> bool:
        """Return whether it succeeded."""
        began = now()
        with self.attempt(peer, "flush"):
            await peer.flush()
            waiting = self._unflushed[peer]
            while waiting and waiting[0].returned < began:
                waiting.pop(0).flushed = trio.current_time()
            return True
        return False

    async def read(
        self,
        peer: Party,
        pattern: str,
        where: str | None = None,
        *,
        task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
    ) -> None:
        """Subscribe, and read until cancelled. It has started once `subscribe` is entered."""
        reading = Reading(peer, Selector.parse(pattern, where), now())
        self._record.readings.append(reading)
        async with contextlib.AsyncExitStack() as stack:
            events = None
            with self.attempt(peer, "subscribe"):
                events = await stack.enter_async_context(peer.subscribe(pattern, where))
                reading.entered = now()
            task_status.started()
            with self.attempt(peer, "receive"):
                while events is not None:
                    try:
                        event = await events.receive()
                        reading.arrivals.append((trio.current_time(), event))
                    except Missed as missed:
                        reading.arrivals.append((trio.current_time(), missed))

    @contextlib.contextmanager
    def attempt(self, peer: Party, call: str) -> Iterator[None]:
        """Count an error that leaves the block, unless the peer has crashed."""
        try:
            yield
        except Error as error:
            if peer not in self._record.crashes:
                self.errors[call, str(error)] += 1

    def crashing(self, *peers: Party) -> None:
        """Call this just before `swarm.kill`."""
        self._record.crashes |= dict.fromkeys(peers, trio.current_time())

    def left(self, *peers: Party) -> None:
        """Call this just after `swarm.leave`."""
        self._record.departures |= dict.fromkeys(peers, trio.current_time())

    def disturbance(self) -> contextlib.AbstractContextManager[None]:
        """Around a time in which so many hosts are away that any lease may lapse."""
        return during(Span(), self._record.disturbances)

    def outage(self, cut_off: Iterable[Party]) -> contextlib.AbstractContextManager[None]:
        """Around a time in which these may be out of touch with the others, or be paused."""
        return during(Outage(frozenset(peer.id for peer in cut_off)), self._record.outages)

    def verdict(self) -> Verdict:
        """Flush first: an event that is still on its way counts as lost."""
        return judge(self._record)
