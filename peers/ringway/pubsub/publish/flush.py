"""Waiting until published events have been sent, received, or taken by the programs that read."""

import functools
from typing import Any, Literal, get_args

import trio

from ringway.content import Selector
from ringway.pubsub.fanout import backpressure
from ringway.pubsub.fanout.direct import SubscriberStream
from ringway.pubsub.fanout.downstream import Downstream
from ringway.pubsub.fanout.recipient import Recipient
from ringway.pubsub.log import RECORD_OVERHEAD
from ringway.pubsub.protocol import TAKEN, Published, Taken
from ringway.pubsub.publish.subscribers import SubscriberSet
from ringway.pubsub.seqs import SeqSet
from ringway_overlay.errors import BadInput, Denied, Unavailable, afresh
from ringway_overlay.limits import Busy
from ringway_overlay.link import Left
from ringway_overlay.packing import unpack
from ringway_overlay.tasks import EndpointClosed, jittered, open_nursery

Wait = Literal["buffered", "sent", "received", "delivered", "stored", "live"]

_MAX_FAULTS_NAMED = 5  # subscribers that one error message names
_MAX_AWAITED_WEIGHT = 1 << 20  # of the subjects and attributes that one wait remembers
_RETRY_INTERVAL = 0.25  # seconds before a failed `taken` request is repeated


def check_wait(wait: Wait) -> None:
    if wait not in (points := get_args(Wait)):
        raise BadInput(f"wait is one of {', '.join(map(repr, points))}, not {wait!r}")


class AwaitedEvents:
    """The events that one call waits for, with enough detail to tell which subscriptions match.

    Past `_MAX_AWAITED_WEIGHT`, the events are assumed to concern every subscription.
    """

    def __init__(self, wait: Wait, noted: SeqSet | None) -> None:
        """Each seq is also `noted` in a set of the publisher's."""
        self.first_seq = self.last_seq = 0
        self.seqs = SeqSet(rounds_up=True)  # other tasks' events lie between them
        self.is_live = wait == "live"
        self._noted, self._for_subscribers = noted, wait != "stored"
        self._events: list[tuple[str, dict[str, Any]]] = []
        self._weight = 0

    @property
    def lone_subject(self) -> str | None:
        return self._events[0][0] if self.first_seq == self.last_seq else None

    def add(self, seq: int, item: bytes) -> None:
        self.seqs.add(seq, seq)
        if self._noted:
            self._noted.add(seq, seq)
        self.first_seq, self.last_seq = self.first_seq or seq, seq
        if self._weight <= _MAX_AWAITED_WEIGHT and (self._for_subscribers or not self._events):
            event = unpack(item, Published)
            self._events.append((event.subject, event.attributes))
            self._weight += len(item) - len(event.data) + RECORD_OVERHEAD

    def concerns(self, selector: Selector) -> bool:
        too_many = self._weight > _MAX_AWAITED_WEIGHT
        return too_many or any(selector.matches(*event) for event in self._events)


class Completion:
    """The progress of one wait: for `only` some events, or as in a flush, for all up to a seq."""

    def __init__(
        self, subscribers: SubscriberSet, wait: Wait, seq: int, only: AwaitedEvents | None
    ) -> None:
        self.began = trio.current_time()
        self._subscribers = subscribers
        self._wait = wait
        self._seq = seq
        self._only = only
        self._concerns = functools.cache(only.concerns if only else lambda _: True)

    def is_pending(self) -> bool:
        """Whether some downstream is behind, and still worth waiting for."""
        now = trio.current_time()
        return any(backpressure.is_worth_waiting_for(s, self.began, now) for s in self._behind())

    def raise_for_losses(self) -> None:
        """Raise if some subscriber lacks the events. A flush reports each loss only once."""
        faults: dict[Recipient, str] = {}
        for recipient in self._subscribers.table.recipients():
            if self._has_lost(recipient):
                lost = recipient.unreported
                count = f"missed {lost:,}" if lost else "may have missed"
                faults[recipient] = f"{recipient.cause}, and {count} events"
                if not self._only:
                    recipient.unreported = 0
        for stream in self._behind():
            if isinstance(stream, SubscriberStream) and stream.recipient not in faults:
                if stream.refusal:
                    raise afresh(stream.refusal)
                silent = backpressure.is_silent(stream, trio.current_time())
                cause = f" ({stream.last_error})" if stream.last_error else ""
                state = "turns us away" if stream.busy else "is out of reach"
                faults[stream.recipient] = f"{state}{cause}" if silent else "is not keeping up"
        if faults:
            named = [f"subscriber {each.subscriber} {fault}" for each, fault in faults.items()]
            raise _undelivered("; ".join(named[:_MAX_FAULTS_NAMED]))

    async def wait_until_taken(self) -> None:
        """Ask each subscriber directly: in a merged report, one slow reader would hide the rest."""
        async with open_nursery() as nursery:
            for recipient in self._subscribers.table.recipients():
                if self._concerns(recipient.selector):
                    nursery.start_soon(self._wait_for_one, recipient)

    async def _wait_for_one(self, recipient: Recipient) -> None:
        sender, table = self._subscribers.node.sender, self._subscribers.table
        request, give_up = Taken(recipient.number, self._seq), None
        while recipient.key in table or give_up is None:
            try:
                return await sender.rpc.call(recipient.subscriber, TAKEN, request)
            except Left:
                return None
            except EndpointClosed:
                raise
            except (BadInput, Denied) as error:
                raise _undelivered(f"subscriber {recipient.subscriber} said: {error}") from None
            except Busy:
                if recipient.key not in table:
                    return None
            except Unavailable:
                give_up = give_up or trio.current_time() + backpressure.UNREACHABLE_TIMEOUT
                if trio.current_time() > give_up and recipient.key in table:
                    reason = f"subscriber {recipient.subscriber} is out of reach"
                    raise _undelivered(reason) from None
            await trio.sleep(jittered(sender.random, _RETRY_INTERVAL))
        return None

    def _behind(self) -> list[Downstream]:
        seq, sent = self._seq, self._wait == "sent"
        return [
            stream
            for stream in self._subscribers.table.downstreams
            if (not stream.has_sent(seq) if sent else stream.backlog.oldest_seq <= seq)
            and any(map(self._concerns, stream.cover))
            and not (isinstance(stream, SubscriberStream) and stream.expelled)
        ]

    def _has_lost(self, recipient: Recipient) -> bool:
        if only := self._only:
            return recipient.last_dropped >= only.first_seq and self._concerns(recipient.selector)
        return recipient.unreported != 0


def _undelivered(reason: str) -> Unavailable:
    return Unavailable(f"not every event was delivered: {reason}")
