"""Holding a mailbox's history to its promises.

An event is owed to a mailbox if it matches, `publish` began after the mailbox was created, and a
`flush` covered it. It must then keep coming, from the queue or from the dead letters, until some
reader acknowledges it. Nothing excuses its loss.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from ringway.mailbox.protocol import LONGEST_AHEAD
from ringway.testing.deliveries.record import SERIAL_SIZE, Party, Publication, Record
from ringway.testing.deliveries.verdict import Fault
from ringway.testing.mail.record import Arrival, Box
from ringway.testing.moments import Moment, Span

FAULTS = (
    "lost",
    "unwanted",  # it does not match, predates the mailbox, or was never published like that
    "repeated",  # though nothing went wrong
    "doubled",  # it came again with the same count, so it was stored twice or a count was lost
    "out_of_order",  # among a single reader's first deliveries
    "revived",  # it came again after its acknowledgement was flushed
    "undrained",
)


@dataclass
class Verdict:
    flushed: int = 0  # events
    owed: int = 0  # those, once for each mailbox that they match
    repeats: int = 0  # deliveries that no reader asked for with `retry`
    dead: int = 0
    excused: int = 0  # of those that were doubled or revived, by a disturbance
    faults: list[Fault] = field(default_factory=list)

    def count(self, kind: str) -> int:
        return sum(fault.kind == kind for fault in self.faults)


def judge(
    boxes: Iterable[Box], record: Record, disturbances: list[Span], faultless: bool
) -> Verdict:
    verdict = Verdict(sum(each.flushed < math.inf for each in record.publications.values()))
    for box in boxes:
        _Audit(box, record, disturbances, faultless, verdict).run()
    return verdict


@dataclass
class _Audit:
    """Of one mailbox."""

    box: Box
    record: Record
    disturbances: list[Span]
    faultless: bool
    verdict: Verdict

    def run(self) -> None:
        box, arrivals = self.box, defaultdict[Publication, list[Arrival]](list)
        for arrival in box.arrivals:
            if event := self._identify(arrival):
                self._check_again(event, arrival, arrivals[event])
                arrivals[event].append(arrival)
        if box.has_one_reader:
            self._check_order(event for event, (first, *_) in arrivals.items() if not first.is_dead)
        for event in self.record.publications.values():
            if box.created < event.began and event.flushed < math.inf and self._matches(event):
                self.verdict.owed += 1
                if not any(each.is_acknowledged for each in arrivals[event]):
                    self._fault("lost", event, f"after {len(arrivals[event])} deliveries")
        if box.backlog != 0:
            left = "was never asked for" if box.backlog is None else f"ends at {box.backlog}"
            self.verdict.faults.append(Fault("undrained", f"the backlog of {box.name} {left}"))

    def _identify(self, arrival: Arrival) -> Publication | None:
        letter = arrival.letter
        event = self.record.publications.get(letter.data[:SERIAL_SIZE])
        if not event or not event.arrived_as(letter):
            what = f"in {self.box.name}, an event on {letter.subject} that nobody published"
            self.verdict.faults.append(Fault("unwanted", what))
        elif not self._matches(event):
            self._fault("unwanted", event, "does not match")
        elif event.flushed < self.box.called.time:
            self._fault("unwanted", event, "was flushed before the mailbox was created")
        else:
            return event
        return None

    def _check_again(self, event: Publication, arrival: Arrival, before: list[Arrival]) -> None:
        when = f"came again at {arrival.ended.time:.3f} s"
        if before and not (before[-1].is_retried and arrival.is_dead >= before[-1].is_dead):
            self.verdict.repeats += 1
            if self.faultless:
                self._fault("repeated", event, when)
        # An acknowledgement may come too late to keep an event from the dead letters.
        before = [each for each in before if each.is_dead == arrival.is_dead]
        self.verdict.dead += arrival.is_dead and not before
        flushed = min((each.flushed for each in before), default=math.inf)
        fetching = Span(began=Moment(arrival.began.time - LONGEST_AHEAD), ended=arrival.ended)
        twins = [each for each in before if each.letter.deliveries == arrival.letter.deliveries]
        is_revived = flushed < fetching.began.time
        if not (is_revived or twins):
            return
        if self._is_disturbed(fetching, self._storing(event, arrival), *twins):
            self.verdict.excused += 1
        elif is_revived:
            self._fault("revived", event, f"{when}, though done with at {flushed:.3f} s")
        else:
            self._fault("doubled", event, f"{when}, as delivery {arrival.letter.deliveries} again")

    def _storing(self, event: Publication, arrival: Arrival) -> Span:
        """When two stewards might each have stored it: in the queue, or in the dead letters."""
        stored = arrival.ended.time if arrival.is_dead else min(event.flushed, arrival.ended.time)
        return Span(began=event.began, ended=Moment(stored))

    def _check_order(self, firsts: Iterable[Publication]) -> None:
        newest: dict[Party, Moment] = {}
        for event in firsts:
            if event.returned < newest.get(event.publisher, event.began):
                self._fault("out_of_order", event, "came after a later one")
            else:
                newest[event.publisher] = event.began

    def _is_disturbed(self, *spans: Span) -> bool:
        return any(span.overlaps(each) for span in spans for each in self.disturbances)

    def _matches(self, event: Publication) -> bool:
        return self.box.selector.matches(event.subject, event.attributes)

    def _fault(self, kind: str, event: Publication, what: str) -> None:
        origin = f"by {event.publisher.id.short} at {event.began.time:.3f} s"
        detail = f"in {self.box.name}, {event.subject} {event.attributes} ({origin}) {what}"
        self.verdict.faults.append(Fault(kind, detail))
