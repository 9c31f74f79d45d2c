"""How long to pause before trying again.

Peers that failed for one cause would all retry at one moment, so every pause is drawn at random
from the upper half of its interval ("equal jitter"). The interval is thus an upper bound, which
other timeouts can rely on. The randomness is the world's, so a simulation replays from its seed.
"""

import math
from collections.abc import Awaitable, Callable
from random import Random
from typing import TypeVar

import trio

from ringway_overlay.errors import Unavailable
from ringway_overlay.tasks.errors import EndpointClosed

T = TypeVar("T")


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


async def retry(
    random: Random,
    attempt: Callable[[], Awaitable[T]],
    seconds: float = math.inf,
    failure: str = "",
) -> T:
    """Repeat an attempt while it is `Unavailable`. After `seconds`, raise that with `failure`."""
    backoff, cause = Backoff(random, first=0.05, longest=1.0), ""
    with trio.move_on_after(seconds):
        while True:
            try:
                return await attempt()
            except EndpointClosed:
                raise
            except Unavailable as error:
                cause = f" ({error})"
            await backoff.wait()
    raise Unavailable(f"{failure} within {seconds:.0f} s{cause}")
