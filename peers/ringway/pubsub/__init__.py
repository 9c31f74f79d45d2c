"""Content-based publish and subscribe.

Advertisements and subscriptions meet in the directory. A publisher then filters its events at the
source, sends each to the subscriptions that want it, and keeps it in a bounded log until they have
acknowledged it. Past a fan-out, it hands groups of them to hosts that relay.

    publishing   advertisement, batching, columns, publisher, queue, offering, completion, audience,
                 recruits, log, history, patience
    sending      tree, placement, patrol, table, member; outlet (a feed or a branch), backlog
    relaying     relaying, relay, toll
    subscribing  subscription, subscriber, intake, inbox
    for all      holding, keeping, vetting, unpacking, tariff, inspection
"""

from ringway.pubsub.declaration import EventStatistics, declare_pubsub
from ringway.pubsub.discovery import Advert, list_adverts
from ringway.pubsub.events import Event, Missed
from ringway.pubsub.fanout.backpressure import Slow
from ringway.pubsub.fanout.placement import Trees
from ringway.pubsub.hooks import RetainedSnapshot
from ringway.pubsub.protocol import PUB, SUB
from ringway.pubsub.publish.advertisement import Advertisement
from ringway.pubsub.publish.flush import Wait, check_wait
from ringway.pubsub.publish.publisher import Publisher
from ringway.pubsub.subscribe.subscription import Subscription

__all__ = [
    "PUB",
    "SUB",
    "Advert",
    "Advertisement",
    "Event",
    "EventStatistics",
    "Missed",
    "Publisher",
    "RetainedSnapshot",
    "Slow",
    "Subscription",
    "Trees",
    "Wait",
    "check_wait",
    "declare_pubsub",
    "list_adverts",
]
