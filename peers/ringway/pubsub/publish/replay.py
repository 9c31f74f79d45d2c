"""Replaying the publisher's log for a subscription that was found late, or that has come back.

The subscriber chooses both how far back to look and the filter to look with, so its tenant pays for
the search.
"""

from collections.abc import Mapping

import trio

from ringway.pubsub.fanout.backlog import Backlog
from ringway.pubsub.fanout.recipient import Recipient
from ringway.pubsub.log import EventLog, EventRecord
from ringway.pubsub.protocol import Gap
from ringway_overlay.limits import CpuBudgets

_DECODING_COST = 5e-6  # seconds to decode one event
_TIME_SLICE = 0.05  # seconds of filtering between yields

Verdicts = Mapping[int, bool]  # by seq: whether a recipient wants the event


class LogReplay:
    """Builds a recipient's backlog from the log, with a gap first if the log is too short."""

    def __init__(self, log: EventLog, budgets: CpuBudgets) -> None:
        self._log = log
        self._budgets = budgets

    def owed(self, recipient: Recipient, since: float, known: Verdicts) -> Backlog:
        tail = self._log.tail(after=recipient.earliest, since=since)
        matches = recipient.selector.matches
        wanted = [r for r in tail if (known[r.seq] if r.seq in known else r.passes(matches))]
        return self._backlog(recipient, since, wanted)

    def estimate(self, recipient: Recipient, since: float) -> Backlog:
        """A superset of what is owed, which pins the log until the subscriber has replied."""
        tail = self._log.tail(after=recipient.earliest, since=since)
        cost = sum(_cost(recipient, record) for record in tail) if recipient.tenant else 0.0
        if cost <= _TIME_SLICE and self._budgets.has_time(recipient.tenant):
            self._budgets.spend(recipient.tenant, cost)
            tail = [record for record in tail if record.passes(recipient.selector.matches)]
        return self._backlog(recipient, since, tail)

    async def evaluate(self, recipient: Recipient, since: float) -> Verdicts:
        """Run the filter ahead of `owed`, in time slices between which other tasks run."""
        verdicts: dict[int, bool] = {}
        due = 0.0
        if recipient.tenant:
            for record in self._log.tail(after=recipient.earliest, since=since):
                if due >= _TIME_SLICE or not verdicts:
                    await trio.lowlevel.checkpoint()
                    await self._budgets.afford(recipient.tenant, 0)
                    due = 0.0
                verdicts[record.seq] = record.passes(recipient.selector.matches)
                self._budgets.spend(recipient.tenant, cost := _cost(recipient, record))
                due += cost
        return verdicts

    def _backlog(self, recipient: Recipient, since: float, records: list[EventRecord]) -> Backlog:
        if not self._log.has_all(after=recipient.earliest, since=since):
            records.insert(0, EventRecord.of_gap(Gap(self._log.forgotten.seq, None)))
        return Backlog(records)


def _cost(recipient: Recipient, record: EventRecord) -> float:
    return _DECODING_COST + recipient.selector.effort.seconds(len(record.item))
