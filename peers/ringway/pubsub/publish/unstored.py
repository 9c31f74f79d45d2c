"""A publisher's record of events that will never be stored, until a wait reports them. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from ringway.pubsub.hooks import NotStored, WaivedLoss
from ringway.pubsub.log import EventLog, EventRecord
from ringway.pubsub.publish.flush import AwaitedEvents
from ringway.pubsub.seqs import SeqSet
from ringway_overlay.errors import Error, afresh


class Accounted(NamedTuple):
    """What flushes have reported."""

    losses: int = 0
    taken: int = 0  # the last seq that has been checked for a taker


class StorageFailures:
    """Most events are taken by no mailbox. That is a failure only for `wait="stored"`.

    Flushes go on reporting a failure until the program, having been told, publishes again. So no
    flush that is repeated, or that races with another, returns for an event that was not stored.
    """

    def __init__(self, log: EventLog, *, is_live_only: bool) -> None:
        self._log, self._is_live_only = log, is_live_only
        self._untaken = SeqSet(rounds_up=True)
        self._reported = range(0)  # the latest untaken ones that their own wait has accounted for
        self._loss: Error | None = None
        self._last_lost = self._losses = 0
        self.accounted = self._closed = Accounted()  # no flush reports the latter again
        self._told_at = 0  # the log's last seq, when a flush last reported a failure

    def since(self) -> Accounted:
        """What a flush that begins now need not report."""
        if self._log.last_seq > self._told_at:
            self._closed = self.accounted
        return self._closed

    def note_untaken(self, records: Sequence[EventRecord]) -> None:
        if (last := records[-1].seq) - (first := records[0].seq) < len(records):
            self._untaken.add(first, last)
        else:
            for record in records:
                self._untaken.add(record.seq, record.seq)

    def note_loss(self, records: Sequence[EventRecord], error: Error) -> None:
        if self.since().losses == self._losses or not isinstance(error, WaivedLoss):
            self._loss = error
        self._losses += 1
        self._last_lost = max(self._last_lost, records[-1].seq)

    def forgive_losses(self) -> None:
        """For a flush that reports them in other words."""
        self.accounted = self.accounted._replace(losses=self._losses)
        self._closed = self._closed._replace(losses=self._losses)

    def raise_for_own(self, events: AwaitedEvents, *, must_be_taken: bool) -> None:
        if self._loss and self._last_lost >= events.first_seq:
            raise afresh(self._loss)
        if must_be_taken and any(map(self._untaken.overlaps, events.seqs.runs)):
            follows = self._reported.stop == events.first_seq
            first = self._reported.start if follows else events.first_seq
            self._reported = range(first, events.seqs.runs[0].stop)
            raise self._not_stored(events.lone_subject)

    def raise_for_all(self, since: Accounted, last: int, *, must_be_taken: bool) -> None:
        self.accounted = self.accounted._replace(losses=self._losses)
        if self._loss and self._losses > since.losses:
            self._told_at = self._log.last_seq
            raise afresh(self._loss)
        if must_be_taken:
            self.accounted = self.accounted._replace(taken=max(self.accounted.taken, last))
        first = since.taken + 1
        before = range(first, min(self._reported.start, last + 1))
        after = range(max(self._reported.stop, first), last + 1)
        if must_be_taken and any(map(self._untaken.overlaps, (before, after))):
            self._told_at = self._log.last_seq
            raise self._not_stored(None)

    def _not_stored(self, subject: str | None) -> NotStored:
        events = f"the event on {subject}" if subject else "some of the events"
        if self._is_live_only:
            return NotStored(f"nothing stores {events}, as this network was made --live-only")
        return NotStored(f"no stream or mailbox takes {events}, which went to subscribers alone")
