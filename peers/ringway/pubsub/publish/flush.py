"""How far some published events have got: the four points at which a send can return."""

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
from ringway_overlay.errors import BadInput, Denied, Unavailable, afresh
from ringway_overlay.limits import Busy
from ringway_overlay.link import Left
from ringway_overlay.packing import unpack
from ringway_overlay.tasks import EndpointClosed, jittered, open_nursery

Wait = Literal["buffered", "sent", "received", "delivered"]

_MAX_FAULTS_NAMED = 5
_MAX_AWAITED_WEIGHT = 1 << 20
_RETRY_INTERVAL = 0.25


def check_wait(wait: Wait) -> None:
    if wait not in (points := get_args(Wait)):
        raise BadInput(f"wait is one of {', '.join(map(repr, points))}, not {wait!r}")


class AwaitedEvents:
    """The events that a call waits for: as much of them as it takes to tell who wants any."""

    def __init__(self) -> None:
        self.first_seq = self.last_seq = 0
        self._events: list[tuple[str, dict[str, Any]]] = []
        self._weight = 0

    def add(self, seq: int, item: bytes) -> None:
        self.first_seq, self.last_seq = self.first_seq or seq, seq
        if self._weight <= _MAX_AWAITED_WEIGHT:
            event = unpack(item, Published)
            self._events.append((event.subject, event.attributes))
            self._weight += len(item) - len(event.data) + RECORD_OVERHEAD

    def concerns(self, selector: Selector) -> bool:
        too_many = self._weight > _MAX_AWAITED_WEIGHT
        return too_many or any(selector.matches(*event) for event in self._events)


class Completion:
    """Of some events, for those who want them; or else, as for a flush, of all up to a seq."""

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
        """Whether some outlet is behind, and still worth waiting for."""
        now = trio.current_time()
        return any(backpressure.is_worth_waiting_for(o, self.began, now) for o in self._behind())

    def raise_for_losses(self) -> None:
        """Raise if the events have not got to a subscriber. A flush reports a loss only once."""
        faults: dict[Recipient, str] = {}
        for recipient in self._subscribers.table.recipients():
            if self._has_lost(recipient):
                count = (
                    f"missed {recipient.unreported:,}"
                    if recipient.unreported
                    else "may have missed"
                )
                faults[recipient] = f"{recipient.cause}, and {count} events"
                if not self._only:
                    recipient.unreported = 0
        for outlet in self._behind():
            if isinstance(outlet, SubscriberStream) and outlet.recipient not in faults:
                if outlet.refusal:
                    raise afresh(outlet.refusal)
                silent = backpressure.is_silent(outlet, trio.current_time())
                cause = f" ({outlet.trouble})" if outlet.trouble else ""
                state = "turns us away" if outlet.busy else "is out of reach"
                faults[outlet.recipient] = f"{state}{cause}" if silent else "is not keeping up"
        if faults:
            named = [
                f"subscriber {recipient.subscriber} {fault}" for recipient, fault in faults.items()
            ]
            raise _undelivered("; ".join(named[:_MAX_FAULTS_NAMED]))

    async def wait_until_taken(self) -> None:
        """Ask each subscriber itself: merged, one's unread events would hide another's answer."""
        async with open_nursery() as nursery:
            for recipient in self._subscribers.table.recipients():
                if self._concerns(recipient.selector):
                    nursery.start_soon(self._ask, recipient)

    async def _ask(self, recipient: Recipient) -> None:
        rpc, give_up = self._subscribers.node.sender.rpc, None
        while recipient.key in self._subscribers.table or give_up is None:
            try:
                return await rpc.call(
                    recipient.subscriber, TAKEN, Taken(recipient.number, self._seq)
                )
            except Left:
                return None
            except EndpointClosed:
                raise
            except (BadInput, Denied) as error:
                raise _undelivered(f"subscriber {recipient.subscriber} said: {error}") from None
            except Busy:
                if recipient.key not in self._subscribers.table:
                    return None
            except Unavailable:
                give_up = give_up or trio.current_time() + backpressure.UNREACHABLE_TIMEOUT
                if trio.current_time() > give_up and recipient.key in self._subscribers.table:
                    raise _undelivered(
                        f"subscriber {recipient.subscriber} is out of reach"
                    ) from None
            await trio.sleep(jittered(self._subscribers.node.sender.random, _RETRY_INTERVAL))
        return None

    def _behind(self) -> list[Downstream]:
        seq, sent = self._seq, self._wait == "sent"
        return [
            outlet
            for outlet in self._subscribers.table.outlets
            if (not outlet.has_sent(seq) if sent else outlet.backlog.oldest_seq <= seq)
            and any(map(self._concerns, outlet.cover))
            and not (isinstance(outlet, SubscriberStream) and outlet.expelled)
        ]

    def _has_lost(self, recipient: Recipient) -> bool:
        if self._only:
            return recipient.last_dropped >= self._only.first_seq and self._concerns(
                recipient.selector
            )
        return recipient.unreported != 0


def _undelivered(reason: str) -> Unavailable:
    return Unavailable(f"not every event was delivered: {reason}")
