"""Content-based publish and subscribe.

Advertisements and subscriptions meet in the directory. A publisher then opens a feed to each
subscription that may want its events, filters them at the source, and keeps them in a bounded
log until they are acknowledged.
"""

from ringway.pubsub.advertisement import Advertisement, Automatic
from ringway.pubsub.events import Event, Missed
from ringway.pubsub.protocol import PUB, SUB
from ringway.pubsub.publisher import Publisher
from ringway.pubsub.rights import Permission, hold_directory
from ringway.pubsub.subscriber import Subscriber
from ringway.pubsub.subscription import Subscription

__all__ = [
    "PUB",
    "SUB",
    "Advertisement",
    "Automatic",
    "Event",
    "Missed",
    "Permission",
    "Publisher",
    "Subscriber",
    "Subscription",
    "hold_directory",
]
