"""A publisher's list of the streams and mailboxes that its rights can reach, under a read lease.

While the lease lasts, no creation returns without recalling it, so an event can be routed by the
list at once. A list is also good for every event that was published before it was asked for.
`metadata.leases` has the rest. The lease is renewed for as long as the peer has an advertisement,
whose own lease costs more, so no flush waits for a list after a pause.
"""

import contextlib
import math
from collections.abc import Callable
from typing import Protocol

import trio

from ringway.metadata.protocol import Recall
from ringway.raft import SERIAL_SIZE
from ringway.service import PeerContext
from ringway.streams.definition import Address
from ringway.streams.group import LINGER
from ringway.streams.protocol import LIST, RECALL_LIST, ListingRequest
from ringway_overlay.errors import Error
from ringway_overlay.link import Remote
from ringway_overlay.tasks import Backoff, Signal

_FIRST_RETRY_DELAY, _LONGEST_RETRY_DELAY = 0.05, 1.0
_SEARCH_TIME = 8.0  # in which further hosts are asked, before the trouble is made known
_SHORTEST_RENEWAL_INTERVAL = 0.25  # when a host has little left of its own lease


class ListingUser(Protocol):
    advertisements: int  # that are open

    @property
    def last_held(self) -> int:
        """The seq of the last event that waits for a list, or 0."""

    def on_listing(self, addresses: list[Address] | None, through: int) -> None:
        """None if they are as before. They are good up to that seq, or under the lease for all."""

    def on_listing_failure(self, error: Error) -> None: ...


class ListingLease:
    def __init__(self, context: PeerContext, user: ListingUser) -> None:
        self._context, self._user = context, user
        self._uptime: Callable[[], float] = context.world.uptime
        self._token = context.world.secret(SERIAL_SIZE)
        self._digest = b""
        self._until = self._renew_at = self._used = -math.inf  # by the world's `uptime`
        self._revision = self._needed = (
            0  # the list's, and the highest recalled since the last request
        )
        self._is_running = False
        self._changed = Signal()
        context.rpc.serve(RECALL_LIST, self._on_recall)
        context.trust.on_renewal.append(self._on_renewal)

    def use(self) -> bool:
        """Whether the list covers an event that is published now. If not, one is asked for."""
        self._used = now = self._uptime()
        if now < self._until:
            return True
        self._renew_at = -math.inf
        self._changed.notify()
        if not self._is_running:
            self._is_running = True
            self._context.start(self._run)
        return False

    @property
    def is_valid(self) -> bool:
        return self._uptime() < self._until

    def guess(self, on_guess: Callable[[list[Address]], None]) -> None:
        """Ask for a host's cached list. It may be stale, but it comes before a lease."""

        async def ask() -> None:
            with contextlib.suppress(Error):
                on_guess((await self._context.ask(LIST, ListingRequest(None, b""))).addresses or [])

        self._context.start(ask)

    async def _run(self) -> None:
        random, backoff = self._context.world.random, None
        while (
            self._user.last_held
            or self._user.advertisements
            or self._uptime() < self._used + LINGER
        ):
            if (pause := self._renew_at - self._uptime()) > 0 and not self._user.last_held:
                await self._changed.wait_at_most(pause)
                continue
            try:
                await self._renew()
                backoff = None
            except Error as error:
                self._user.on_listing_failure(error)
                backoff = backoff or Backoff(random, _FIRST_RETRY_DELAY, _LONGEST_RETRY_DELAY)
                await backoff.wait()
        self._is_running, self._until = False, -math.inf

    async def _renew(self) -> None:
        context, request = self._context, ListingRequest(self._token, self._digest)
        asked, chain, through = self._uptime(), context.trust.chain, self._user.last_held
        self._needed = 0  # this request's answer is later than any recall so far
        listing = await context.ask(LIST, request, deadline=trio.current_time() + _SEARCH_TIME)
        if chain is not context.trust.chain:
            return
        self._digest, self._revision = listing.digest, listing.revision
        if listing.revision >= self._needed:
            self._until = asked + listing.seconds
            self._renew_at = asked + max(listing.seconds / 2, _SHORTEST_RENEWAL_INTERVAL)
        else:
            self._until = self._renew_at = -math.inf
        self._user.on_listing(listing.addresses, through)

    def _on_recall(self, _: Remote, request: Recall) -> bool:
        if is_ours := request.token == self._token:
            self._needed = max(self._needed, request.revision)
            if self._revision < self._needed:
                self._end()
        return is_ours

    def _on_renewal(self) -> None:
        """Wider rights may concern further streams and mailboxes."""
        self._digest = b""
        self._end()

    def _end(self) -> None:
        self._until = self._renew_at = -math.inf
        self._changed.notify()
