"""Who offers and who wants what. Popularity is skewed, and filters partly cover each other.

An event has the subject `topic.region` and a `level` from 0 to 99.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import trio

from ringway import Peer
from ringway.content import Selector
from ringway.testing import Deliveries
from ringway_tools.lab.pubsub.brokers import Broker
from ringway_tools.lab.stats import percentile

EVENT_SIZE = 100  # bytes of data

_TOPICS = ("quakes", "storms", "floods", "fires")
_REGIONS = ("north", "south", "east", "west")
_LEVELS = 100
_BOUND_STEP = 10  # between the bounds that filters use

# Each form, with how many in a hundred take it.
_PATTERNS = {"{topic}.>": 35, "{topic}.*": 20, "{topic}.{region}": 35, "*.{region}": 7, ">": 3}
_FILTERS = {"": 10, "level >= {low}": 50, "level BETWEEN {low} AND {high}": 40}
_FLOORS = {0: 75, 50: 25}


def _by_zipf(random: Random, ranked: Sequence[str]) -> str:
    return random.choices(ranked, [1 / rank for rank in range(1, len(ranked) + 1)])[0]


def draw_interest(random: Random) -> Selector:
    (pattern,) = random.choices(list(_PATTERNS), list(_PATTERNS.values()))
    (where,) = random.choices(list(_FILTERS), list(_FILTERS.values()))
    low, high = sorted(random.sample(range(0, _LEVELS + 1, _BOUND_STEP), 2))
    return Selector.parse(
        pattern.format(topic=_by_zipf(random, _TOPICS), region=_by_zipf(random, _REGIONS)),
        where.format(low=low, high=high) or None,
    )


@dataclass(frozen=True)
class Source:
    """One publisher's events. It has its own seed, so that they do not depend on the network."""

    topic: str
    floor: int
    seed: int

    @classmethod
    def draw(cls, random: Random) -> "Source":
        (floor,) = random.choices(list(_FLOORS), list(_FLOORS.values()))
        return cls(_by_zipf(random, _TOPICS), floor, random.getrandbits(64))

    @property
    def offer(self) -> Selector:
        return Selector.parse(f"{self.topic}.*", f"level >= {self.floor}")

    async def play(
        self, deliveries: Deliveries, peer: Peer | Broker, rate: float, start: float, end: float
    ) -> None:
        """Advertise now and until cancelled, and publish between the two times."""
        random = Random(self.seed)
        with deliveries.attempt(peer, "advertise"):
            async with peer.advertise(self.offer.pattern.text, self.offer.where) as out:
                due = max(start, trio.current_time()) + random.random() / rate
                while due < end:
                    await trio.sleep_until(due)
                    subject = f"{self.topic}.{random.choice(_REGIONS)}"
                    attributes = {"level": random.randrange(self.floor, _LEVELS)}
                    await deliveries.publish(
                        peer, subject, attributes, size=EVENT_SIZE, through=out
                    )
                    due += 1 / rate
                await trio.sleep_forever()


def median_audience(sources: Sequence[Source], interests: Sequence[Selector]) -> float | None:
    """How many subscriptions overlap the median publisher's advertisement."""
    return percentile([sum(map(each.offer.may_overlap, interests)) for each in sources], 50)
