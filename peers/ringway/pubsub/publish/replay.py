"""Finding what a subscription is owed in a publisher's log, at its tenant's expense.

How far back to look is the subscriber's own word, and so is the filter to look with.
"""

from collections.abc import Mapping

import trio

from ringway.pubsub.fanout.backlog import Backlog
from ringway.pubsub.fanout.recipient import Recipient
from ringway.pubsub.log import EventLog, EventRecord
from ringway.pubsub.protocol import Gap
from ringway_overlay.limits import CpuBudgets

_DECODING_COST = 5e-6
_TIME_SLICE = 0.05  # seconds of work

Verdicts = Mapping[int, bool]  # by seq: whether a member wants the event


class LogReplay:
    def __init__(self, log: EventLog, budgets: CpuBudgets) -> None:
        self._log = log
        self._budgets = budgets

    def owed(self, recipient: Recipient, since: float, known: Verdicts) -> Backlog:
        tail = self._log.tail(after=recipient.earliest, since=since)
        wanted = [r for r in tail if (known[r.seq] if r.seq in known else _wants(recipient, r))]
        return self._backlog(recipient, since, wanted)

    def guess(self, recipient: Recipient, since: float) -> Backlog:
        """At least what is owed, to be kept in the log until the subscriber has answered."""
        tail = self._log.tail(after=recipient.earliest, since=since)
        cost = sum(_cost(recipient, record) for record in tail) if recipient.tenant else 0.0
        if cost <= _TIME_SLICE and self._budgets.has_time(recipient.tenant):
            self._budgets.spend(recipient.tenant, cost)
            tail = [record for record in tail if _wants(recipient, record)]
        return self._backlog(recipient, since, tail)

    async def sift(self, recipient: Recipient, since: float) -> Verdicts:
        """Do the work of `owed` ahead, in stretches between which others are served."""
        verdicts: dict[int, bool] = {}
        due = 0.0
        if recipient.tenant:
            for record in self._log.tail(after=recipient.earliest, since=since):
                if due >= _TIME_SLICE or not verdicts:
                    await trio.lowlevel.checkpoint()
                    await self._budgets.afford(recipient.tenant, 0)
                    due = 0.0
                verdicts[record.seq] = _wants(recipient, record)
                self._budgets.spend(recipient.tenant, cost := _cost(recipient, record))
                due += cost
        return verdicts

    def _backlog(self, recipient: Recipient, since: float, records: list[EventRecord]) -> Backlog:
        if not self._log.has_all(after=recipient.earliest, since=since):
            records.insert(0, EventRecord.of_gap(Gap(self._log.forgotten.seq, None)))
        return Backlog(records)


def _wants(recipient: Recipient, record: EventRecord) -> bool:
    event = record.decode()
    return recipient.selector.matches(event.subject, event.attributes)


def _cost(recipient: Recipient, record: EventRecord) -> float:
    return _DECODING_COST + recipient.selector.effort.seconds(len(record.item))
