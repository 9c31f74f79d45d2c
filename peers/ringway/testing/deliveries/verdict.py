"""Holding a history to the promise.

An event is due to a subscription if it matches, and `publish` began after `subscribe` was entered.
It is owed if both sides stayed up, or a `flush` covered it while they were up, or a later event of
its publisher arrived. So a crash excuses only a tail that nobody vouched for.

While an outage is between the two, a `flush` vouches for nothing, and `Missed` may take an event's
place. What is owed must still arrive, or be reported so.

A `Missed` that names no publisher reports a lapse of the subscription's lease. Each needs an outage
or a disturbance since the last. It takes the place only of events whose publisher had left by then,
and was never heard from: any other publisher must still deliver them, or be named.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from ringway.pubsub import Event, Missed
from ringway.pubsub.events import UNKNOWN
from ringway.testing.deliveries.record import (
    SERIAL_SIZE,
    Party,
    Publication,
    Reading,
    Record,
)
from ringway.testing.moments import NEVER, Moment, Span
from ringway_overlay.identity import Id

FAULTS = (
    "lost",
    "repeated",
    "out_of_order",
    "missed",  # a `Missed`, for a publisher that was up and in touch, or for a lease that was held
    "unwanted",  # it does not match, predates `subscribe`, or was never published like that
    "late",  # it arrived after a `flush` that covered it had returned
)

_TIME_TO_READ = 0.01  # `flush` vouches for a subscriber's peer, which has yet to wake its reader


class Fault(NamedTuple):
    kind: str
    detail: str


class Timing(NamedTuple):
    published: float
    received: float


@dataclass
class Verdict:
    expected: int = 0  # deliveries that were owed
    timings: list[Timing] = field(default_factory=list)  # of those that were made
    faults: list[Fault] = field(default_factory=list)
    missed_after_crash: int = 0  # no fault: a subscriber cannot tell a crash from an outage
    missed_after_outage: int = 0  # nor is that

    @property
    def delivered(self) -> int:
        return len(self.timings)

    def count(self, kind: str) -> int:
        return sum(fault.kind == kind for fault in self.faults)


def judge(record: Record) -> Verdict:
    verdict = Verdict()
    for reading in record.readings:
        _Audit(record, reading, verdict).run()
    return verdict


class _Gap(NamedTuple):
    """A `Missed`."""

    publisher: Id
    time: float
    newest: dict[Party, Moment]  # by then


class _Audit:
    """Of one subscription."""

    def __init__(self, record: Record, reading: Reading, verdict: Verdict) -> None:
        self._record = record
        self._reading = reading
        self._verdict = verdict
        self._received: dict[Publication, float] = {}
        self._newest: dict[Party, Moment] = {}  # when the latest that has arrived was published
        self._gaps: list[_Gap] = []
        self._lapses: list[Moment] = []  # when each was reported

    def run(self) -> None:
        for time, arrival in self._reading.arrivals:
            if not isinstance(arrival, Missed):
                self._check_event(time, arrival)
            elif arrival.publisher == UNKNOWN:
                self._check_lapse(time, arrival)
            else:
                self._check_missed(time, arrival)
        for event in self._record.publications.values():
            if self._is_due(event):
                self._check_due(event)

    def _check_lapse(self, time: float, missed: Missed) -> None:
        """The outage of one other peer is no cause, as a lease outlasts the loss of one holder."""
        record, subscriber = self._record, self._reading.subscriber.id
        outages = [o for o in record.outages if subscriber in o.cut_off or len(o.cut_off) > 1]
        span = Span(began=max(self._lapses, default=self._reading.called), ended=Moment(time))
        if any(cause.overlaps(span) for cause in (*outages, *record.disturbances)):
            self._verdict.missed_after_outage += 1
            self._lapses.append(span.ended)
        else:
            self._fault("missed", f"{missed}, at {time:.3f} s")

    def _check_missed(self, time: float, missed: Missed) -> None:
        crashes = self._record.crashes.items()
        if self._were_apart(missed.publisher, self._reading.called, time):
            self._verdict.missed_after_outage += 1
            self._gaps.append(_Gap(missed.publisher, time, dict(self._newest)))
        elif any(peer.id == missed.publisher and crash <= time for peer, crash in crashes):
            self._verdict.missed_after_crash += 1
        else:
            self._fault("missed", f"{missed}, at {time:.3f} s")

    def _check_event(self, time: float, arrival: Event) -> None:
        event = self._record.publications.get(arrival.data[:SERIAL_SIZE])
        if not event or not event.arrived_as(arrival):
            self._fault("unwanted", f"an event on {arrival.subject} that nobody published")
        elif not self._matches(event):
            self._fault("unwanted", f"{_describe(event)}, which does not match")
        elif event.returned < self._reading.called:
            self._fault("unwanted", f"{_describe(event)}, before `subscribe` was called")
        elif event in self._received:
            self._fault("repeated", _describe(event))
        else:
            self._received[event] = time
            if self._is_overtaken(event):
                self._fault("out_of_order", _describe(event))
            else:
                self._newest[event.publisher] = event.began

    def _check_due(self, event: Publication) -> None:
        if (received := self._received.get(event)) is not None:
            self._verdict.expected += 1
            self._verdict.timings.append(Timing(event.began.time, received))
            if received > self._vouched(event):
                self._fault("late", f"{_describe(event)}, flushed at {event.flushed:.3f} s")
        elif self._is_owed(event) and not self._is_reported(event):
            self._verdict.expected += 1
            self._fault("lost", _describe(event))

    def _matches(self, event: Publication) -> bool:
        return self._reading.selector.matches(event.subject, event.attributes)

    def _is_due(self, event: Publication) -> bool:
        in_time = self._reading.entered < event.began and event.returned != NEVER
        return in_time and self._matches(event)

    def _is_owed(self, event: Publication) -> bool:
        crashes, subscriber = self._record.crashes, self._reading.subscriber
        return (
            (event.publisher not in crashes and subscriber not in crashes)
            or self._vouched(event) < crashes.get(subscriber, math.inf)
            or self._is_overtaken(event)
        )

    def _vouched(self, event: Publication) -> float:
        """By when it had arrived, on the word of a `flush`."""
        is_void = self._were_apart(event.publisher.id, event.began, event.flushed)
        return math.inf if is_void else event.flushed + _TIME_TO_READ

    def _is_reported(self, event: Publication) -> bool:
        if any(self._stands_for(gap, event) for gap in self._gaps):
            return True
        publisher = event.publisher
        left = self._record.departures.get(publisher, math.inf)
        return (
            publisher not in self._newest
            and any(left <= lapse.time for lapse in self._lapses)
            and self._were_apart(publisher.id, event.began, left)
        )

    def _stands_for(self, gap: _Gap, event: Publication) -> bool:
        is_in_place = gap.newest.get(event.publisher, event.began) <= event.began < Moment(gap.time)
        is_ours = gap.publisher == event.publisher.id
        return is_ours and is_in_place and self._were_apart(gap.publisher, event.began, gap.time)

    def _were_apart(self, publisher: Id, since: Moment, until: float) -> bool:
        span, subscriber = Span(began=since, ended=Moment(until)), self._reading.subscriber.id
        outages = self._record.outages
        return any(o.separates(publisher, subscriber) and o.overlaps(span) for o in outages)

    def _is_overtaken(self, event: Publication) -> bool:
        return event.returned < self._newest.get(event.publisher, event.began)

    def _fault(self, kind: str, what: str) -> None:
        reading = self._reading
        who = f"{reading.subscriber.id.short}, on {reading.selector}"
        self._verdict.faults.append(Fault(kind, f"subscriber {who}: {what}"))


def _describe(event: Publication) -> str:
    who = event.publisher.id.short
    return f"{event.subject} {event.attributes}, published by {who} at {event.began.time:.3f} s"
