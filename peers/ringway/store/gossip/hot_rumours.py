"""The rumours that a host still finds worth telling, and when it loses interest in one. Pure."""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Literal

from ringway.store.gossip.protocol import Rumour
from ringway.store.shard import Vector, joined

MAX_WRITES = 32  # among the hot rumours. Past that, a bucket's writes are folded into one claim
MAX_FAILURES = 32  # of one rumour's tellings, after which it is left to anti-entropy


Direction = Literal["push", "pull", "both"]


@dataclass(frozen=True)
class RumourPolicy:
    """A variant of rumour mongering.

    The default costs k + 1 tellings a host, and misses about one host in e^(k + 1).
    """

    direction: Direction = "push"
    coin: bool = False  # lose interest with a chance of 1/k each time, and not at the kth time
    blind: bool = False  # every telling counts, and not only those to a host that knew
    k: int = 4
    period: float = 0.1  # of a round. A guess: about a round trip across a continent
    # News is passed on at once, and its source mails it to all its partners. Otherwise every step
    # takes a whole round, as in the paper.
    eager: bool = True

    @property
    def pushes(self) -> bool:
        return self.direction != "pull"

    @property
    def pulls(self) -> bool:
        return self.direction != "push"

    def loses_interest(self, strikes: int, random: Random) -> bool:
        """Asked after each telling that counts, with how many of them there have been."""
        return random.random() < 1 / self.k if self.coin else strikes >= self.k


@dataclass(eq=False)
class HotRumour:
    rumour: Rumour
    unmailed: bool  # it began here, and is to go to all partners at once
    under_way: int = 0  # tellings. The rumour is not told again until their feedback is in
    polls: int = 0  # in this round
    wanted: bool = False  # by any of those polls
    strikes: int = 0  # tellings that count toward losing interest
    failures: int = 0


class HotRumours:
    """However fast writes come, this holds `MAX_WRITES` of them and one claim for each bucket."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._hot: list[HotRumour] = []  # oldest first, so that they can be applied in order

    def __iter__(self) -> Iterator[HotRumour]:
        return iter(list(self._hot))

    def __len__(self) -> int:
        return len(self._hot)

    def due(self) -> list[HotRumour]:
        return [hot for hot in self._hot if not hot.under_way]

    def add(self, rumour: Rumour, *, unmailed: bool = False) -> None:
        same_bucket = [hot for hot in self._hot if hot.rumour.bucket == rumour.bucket]
        if any(hot.rumour.vector == rumour.vector for hot in same_bucket):
            return
        new = HotRumour(rumour, unmailed)
        self._hot.append(new)
        if not rumour.write:
            self._fold([hot for hot in same_bucket if not hot.rumour.write] + [new])
        elif sum(hot.rumour.write is not None for hot in self._hot) > MAX_WRITES:
            self._fold([*same_bucket, new])

    def told(self, hot: HotRumour, policy: RumourPolicy, *, needed: bool) -> None:
        if policy.blind or not needed:
            hot.strikes += 1
            if policy.loses_interest(hot.strikes, self._random):
                self._drop(hot)

    def judge_polls(self, policy: RumourPolicy) -> None:
        """All polls of a round count as one telling, and one that was of use renews interest."""
        for hot in self:
            if hot.wanted and not policy.blind:
                hot.strikes = 0
            elif hot.polls:
                self.told(hot, policy, needed=False)
            hot.polls, hot.wanted = 0, False

    def failed(self, hot: HotRumour) -> None:
        hot.failures += 1
        if hot.failures >= MAX_FAILURES:
            self._drop(hot)

    def clear(self) -> None:
        self._hot.clear()

    def _fold(self, parts: list[HotRumour]) -> None:
        """Replace some rumours of one bucket by a claim to all of them."""
        claim = Vector()
        for hot in parts:
            claim = joined(claim, hot.rumour.vector)
            self._drop(hot)
        rumour = Rumour(parts[0].rumour.bucket, claim=claim)
        self._hot.append(HotRumour(rumour, any(hot.unmailed for hot in parts)))

    def _drop(self, hot: HotRumour) -> None:
        if hot in self._hot:
            self._hot.remove(hot)
