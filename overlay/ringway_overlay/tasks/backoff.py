"""How long to pause before trying again.

Peers that failed for one cause would all retry at one moment, so every pause is drawn at random
from the upper half of its interval ("equal jitter"). The interval is thus an upper bound, which
other timeouts can rely on. The randomness is the world's, so a simulation replays from its seed.
"""

from random import Random

import trio


def jittered(random: Random, interval: float) -> float:
    """A pause of between half the interval and all of it."""
    return interval * random.uniform(0.5, 1)


class Backoff:
    """Exponential backoff: jittered pauses, whose interval doubles from `first` to `longest`."""

    def __init__(self, random: Random, first: float, longest: float) -> None:
        self._random, self._interval, self._longest = random, first, longest

    async def wait(self) -> None:
        await trio.sleep(jittered(self._random, self._interval))
        self._interval = min(2 * self._interval, self._longest)
