"""What a peer counts, and where each count is kept."""

import dataclasses
from types import NoneType

from ringway.directory import Holder
from ringway.mailbox import Dispatch
from ringway.pubsub import Publisher, Relaying, Subscriber
from ringway_overlay.access import INSPECT
from ringway_overlay.link import Endpoint, Method, Traffic


@dataclasses.dataclass(slots=True)
class Statistics(Traffic):
    links_direct: int = 0
    links_forwarded: int = 0  # that go round by a host now
    events_published: int = 0
    events_delivered: int = 0  # once for each subscription that acknowledged one
    subscribers_reached: int = 0
    events_stored: int = 0  # once for each mailbox that took one
    mailboxes_reached: int = 0
    events_received: int = 0
    events_relayed: int = 0  # received in order to be passed on
    events_sent: int = 0  # copies, as a publisher or a relay
    subscriptions_tracked: int = 0  # that it answers for now, as a publisher or a relay
    filters_held: int = 0  # in its forwarding tables, where covered ones need no entry
    leases_held: int = 0  # as a holder of the directory


STATISTICS = Method("statistics", NoneType, dict[str, int], right=INSPECT, idempotent=True)


def gather_statistics(
    endpoint: Endpoint,
    publisher: Publisher,
    subscriber: Subscriber,
    dispatch: Dispatch,
    relaying: Relaying | None,
    holder: Holder | None,
) -> Statistics:
    node = publisher.audience.node
    tables = [publisher.audience.table, *(relaying.tables if relaying else ())]
    return Statistics(
        **dataclasses.asdict(endpoint.traffic),
        links_direct=endpoint.count_links(forwarded=False),
        links_forwarded=endpoint.count_links(forwarded=True),
        events_published=publisher.queue.last_seq - publisher.log.skipped,
        events_delivered=node.delivered,
        subscribers_reached=node.reached,
        events_stored=sum(dispatch.stored),
        mailboxes_reached=len(dispatch.stored),
        events_received=subscriber.events_received,
        events_relayed=relaying.events_received if relaying else 0,
        events_sent=node.sender.sent,
        subscriptions_tracked=sum(map(len, tables)),
        filters_held=sum(table.filters for table in tables),
        leases_held=holder.leases if holder else 0,
    )
