"""What a caller knows of the servers of one name. It costs nothing while nobody calls."""

import math
from dataclasses import dataclass, field

import trio

from ringway.calls.protocol import CALL
from ringway.directory import LeaseKey, LeaseSearch, Listing
from ringway.permissions import Permission
from ringway.service import PeerContext

_MAX_PICKING = 128  # calls that pick at once, as each has a stream at several servers
_RETRY_DELAY = 0.25  # before a server that failed is asked again
_SUSPICION_PERIOD = 3.0  # for which a server that failed is ranked last


@dataclass(eq=False)
class KnownServer:
    """A server's listing, and what this peer's calls have learned of the server."""

    listing: Listing
    attempts: set[object] = field(default_factory=set)  # of this peer's calls, under way there
    was_idle: bool = True  # when it last answered
    has_ended: bool = False
    failed_at: float = -math.inf

    @property
    def is_backing_off(self) -> bool:
        return trio.current_time() < self.failed_at + _RETRY_DELAY

    @property
    def is_suspect(self) -> bool:
        """Whether it lately failed or was silent, and so is asked only if no other will do."""
        return trio.current_time() < self.failed_at + _SUSPICION_PERIOD

    def note_failure(self) -> None:
        self.failed_at = trio.current_time()


class ServerList:
    """The servers that the directory last listed for a name, shared by this peer's calls to it."""

    def __init__(self, context: PeerContext, name: str, search: LeaseSearch) -> None:
        self.context, self.name, self.search = context, name, search
        self.picking = trio.Semaphore(_MAX_PICKING)
        self._servers: dict[LeaseKey, KnownServer] = {}
        search.watchers[self] = self._review

    def require_right(self) -> None:
        Permission.of(self.context.trust.require(), CALL).require_name(self.name)

    def ranked(self) -> list[KnownServer]:
        """The most promising first. Equals come in random order, which spreads many callers."""
        servers = [each for each in self._servers.values() if not each.has_ended]
        self.context.world.random.shuffle(servers)
        return sorted(servers, key=lambda each: (each.is_suspect, len(each.attempts)))

    def _review(self) -> None:
        known, self._servers = self._servers, {}
        for key, listing in self.search.listings.items():
            server = self._servers[key] = known.get(key) or KnownServer(listing)
            server.listing = listing
