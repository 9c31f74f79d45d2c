"""Pub/sub as a service. Mailboxes and retained events lie above it, and come in as hooks."""

import contextlib
import functools
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from ringway.directory import DIRECTORY_SERVICE
from ringway.permissions import pattern_right
from ringway.pubsub import protocol
from ringway.pubsub.advertisement import Automatic
from ringway.pubsub.holding import hold_interests
from ringway.pubsub.inspection import TREE, show_trees
from ringway.pubsub.keeping import Mail, Retain
from ringway.pubsub.outlet import Sender
from ringway.pubsub.placement import Trees
from ringway.pubsub.publisher import Publisher
from ringway.pubsub.relaying import Relaying
from ringway.pubsub.subscriber import Subscriber
from ringway.service import Declaration, PeerContext, flushing, methods_in
from ringway_overlay.counters import counter, gauge


@dataclass
class EventStatistics:
    events_published: int = counter("Events published")
    events_delivered: int = counter("Events acknowledged, once for each subscription")
    subscribers_reached: int = counter("Subscriptions that have acknowledged an event")
    events_stored: int = counter("Events stored, once for each mailbox")
    mailboxes_reached: int = counter("Mailboxes that have taken an event")
    events_received: int = counter("Events received for subscriptions")
    events_relayed: int = counter("Events received in order to be passed on")
    events_sent: int = counter("Copies of events sent, as a publisher or a relay")
    subscriptions_tracked: int = gauge("Subscriptions answered for, as a publisher or a relay")
    filters_held: int = gauge("Filters in forwarding tables")


class PubSub:
    """A peer's publishing, subscribing and, on a host, relaying."""

    def __init__(self, context: PeerContext, sink: Mail, retain: Retain) -> None:
        rpc, router, trust = context.rpc, context.router, context.trust
        directory = context.service(DIRECTORY_SERVICE)
        self.sender = sender = Sender(
            context.me.id, rpc, router.random, context.nursery, context.tuned(Trees)
        )
        self.publisher = Publisher(sender, router, directory, trust, sink, retain)
        self.automatic = Automatic(self.publisher)
        self.subscriber = Subscriber(rpc, router, directory, trust)
        self.relaying: Relaying | None = None
        self._sink = sink
        if directory.holder:
            hold_interests(directory.holder, context.budgets)
            self.relaying = Relaying(sender)
        show_trees(sender, self.publisher.audience.table, self.relaying)

    def statistics(self) -> EventStatistics:
        publisher, relaying = self.publisher, self.relaying
        tables = [publisher.audience.table, *(relaying.tables if relaying else ())]
        return EventStatistics(
            events_published=publisher.queue.last_seq - publisher.log.skipped,
            events_delivered=publisher.audience.node.delivered,
            subscribers_reached=publisher.audience.node.reached,
            events_stored=sum(self._sink.stored),
            mailboxes_reached=len(self._sink.stored),
            events_received=self.subscriber.events_received,
            events_relayed=relaying.events_received if relaying else 0,
            events_sent=self.sender.sent,
            subscriptions_tracked=sum(map(len, tables)),
            filters_held=sum(table.filters for table in tables),
        )

    def close(self) -> None:
        self.publisher.close()
        self.subscriber.close()
        if self.relaying:
            self.relaying.close()


@contextlib.asynccontextmanager
async def open_pubsub(
    sink: Callable[[PeerContext], Mail],
    retain: Callable[[PeerContext], Retain],
    context: PeerContext,
) -> AsyncIterator[PubSub]:
    with contextlib.closing(PubSub(context, sink(context), retain(context))) as pubsub:
        async with flushing(pubsub.publisher.finish, on_error=pubsub.publisher.finish_briefly):
            yield pubsub


def declare_pubsub(
    sink: Callable[[PeerContext], Mail], retain: Callable[[PeerContext], Retain]
) -> Declaration[PubSub]:
    return Declaration(
        open=functools.partial(open_pubsub, sink, retain),
        rights=[pattern_right(protocol.PUB), pattern_right(protocol.SUB)],
        methods=[TREE, *methods_in(protocol, protocol.ADVERTISEMENTS, protocol.SUBSCRIPTIONS)],
        nested=[protocol.Interest],
        statistics=PubSub.statistics,
    )
