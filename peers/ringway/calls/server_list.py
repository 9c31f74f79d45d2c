"""What a caller knows of the servers of one name. It costs nothing while nobody calls."""

import math
from dataclasses import dataclass, field
from random import Random

import trio

from ringway.calls.protocol import CALL
from ringway.directory import LeaseKey, LeaseSearch, Listing
from ringway.permissions import Permission
from ringway_overlay.access import Trust

_MAX_PICKING = 128  # calls at once, as each has a stream at several servers
_RETRY_DELAY = 0.25
_SUSPICION_PERIOD = 3.0


@dataclass(eq=False)
class KnownServer:
    listing: Listing
    attempts: set[object] = field(default_factory=set)  # of our calls that have chosen it
    was_idle: bool = True  # when it last answered
    has_ended: bool = False
    failed_at: float = -math.inf

    @property
    def is_backing_off(self) -> bool:
        return trio.current_time() < self.failed_at + _RETRY_DELAY

    @property
    def is_suspect(self) -> bool:
        """It lately failed or was silent, so it is asked only if no other will do."""
        return trio.current_time() < self.failed_at + _SUSPICION_PERIOD

    def note_failure(self) -> None:
        self.failed_at = trio.current_time()


class ServerList:
    def __init__(self, name: str, search: LeaseSearch, trust: Trust, random: Random) -> None:
        self.name = name
        self.search = search
        self.choosing = trio.Semaphore(_MAX_PICKING)
        self.random = random
        self._trust = trust
        self._servers: dict[LeaseKey, KnownServer] = {}
        search.watchers[self] = self._review

    def require_right(self) -> None:
        Permission.of(self._trust.require(), CALL).require_name(self.name)

    def servers(self) -> list[KnownServer]:
        """The most promising first. Equals come in random order, which spreads many callers."""
        servers = [each for each in self._servers.values() if not each.has_ended]
        self.random.shuffle(servers)
        return sorted(servers, key=lambda each: (each.is_suspect, len(each.attempts)))

    def _review(self) -> None:
        known, self._servers = self._servers, {}
        for key, listing in self.search.listings.items():
            server = self._servers[key] = known.get(key) or KnownServer(listing)
            server.listing = listing
