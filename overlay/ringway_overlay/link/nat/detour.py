"""Detours: reaching a host through another host, when the path to it is broken.

A host that is silent is far more often dead than cut off from us alone, and forwarding to a dead
host is wasted. So a host first asks for a witness, which is another host that still gets an answer
from the silent one, and then goes through that witness. A client may not have hosts dial for it,
so it tries two of the hosts that it has links to.

This module only offers paths. The dial, or `Migration`, takes a path that works, and `HolePuncher`
brings the link back once the direct path has healed.
"""

import contextlib
from collections.abc import Awaitable, Callable

import trio

from ringway_overlay.errors import Error
from ringway_overlay.identity import Id
from ringway_overlay.link.cache import LinkCache
from ringway_overlay.link.contact import Contact, Via
from ringway_overlay.link.handshake.initiator import Dialer
from ringway_overlay.link.link import Link
from ringway_overlay.link.nat.forwarding import Forwarder
from ringway_overlay.link.nat.migration import Migration
from ringway_overlay.link.paths import ForwardedPath

# Each lasts this many acknowledgement timeouts, and at least this many seconds.
_DIRECT_WAIT = (2, 0.5)  # for a late answer, before any other host is troubled
_FORWARDED_DIAL = (4, 1.0)
_MAX_INQUIRIES = 16  # for witnesses at one time, since each makes other hosts dial


class Detours:
    """Looks for a forwarded path to each silent host that a call or a stream is waiting for."""

    def __init__(
        self,
        links: LinkCache,
        dialer: Dialer,
        forwarder: Forwarder,
        migration: Migration,
        timeout: Callable[[Id], float],
        nursery: trio.Nursery,
    ) -> None:
        # A host's routing supplies these. It needs no search for a host that it is probing itself,
        # or knows to be dead.
        self.find_witness: Callable[[Contact], Awaitable[Contact | None]] | None = None
        self.needs_search: Callable[[Id], bool] = lambda _: True
        self._links = links
        self._dialer = dialer
        self._forwarder = forwarder
        self._migration = migration
        self._timeout = timeout
        self._nursery = nursery
        self._searching: set[Id] = set()
        self._inquiries = trio.CapacityLimiter(_MAX_INQUIRIES)

    def on_overdue(self, host: Contact) -> None:
        """Called at each timeout, so a search that finds nothing need not repeat itself."""
        if host.id not in self._searching and self._is_wanted(host.id):
            self._searching.add(host.id)
            self._nursery.start_soon(self._search, host)

    def go_through(self, witness: Contact, host: Id) -> None:
        """Offer the path through a witness, which has just had an answer from the host."""
        self._nursery.start_soon(self._offer, host, [Via.of(witness)])

    async def _search(self, host: Contact) -> None:
        try:
            await trio.sleep(self._span(host.id, _DIRECT_WAIT))
            if self.find_witness:
                async with self._inquiries:
                    if self._is_wanted(host.id) and (witness := await self.find_witness(host)):
                        self.go_through(witness, host.id)
            elif self._is_wanted(host.id):
                await self._offer(host.id, [])
        finally:
            self._searching.remove(host.id)

    def _is_wanted(self, host: Id) -> bool:
        has_streams = any(link.streams.channels for link in self._stalled_links(host))
        return (has_streams or self._dialer.is_overdue(host)) and self.needs_search(host)

    async def _offer(self, host: Id, witnesses: list[Via]) -> None:
        """Other hosts are tried beside a witness, whose own path to the host may be a detour."""
        paths = self._forwarder.likely_paths(host, witnesses)
        for link in self._stalled_links(host):
            for path in paths:
                self._migration.try_forwarded(link, path)
        if paths and not self._links.newest_to(host):
            await self._dial(host, paths)

    async def _dial(self, host: Id, paths: list[ForwardedPath]) -> None:
        """Join the dial under way. If its callers have given up, their next try finds the link."""
        with contextlib.suppress(Error), trio.move_on_after(self._span(host, _FORWARDED_DIAL)):
            await self._dialer.dial_through(host, paths)

    def _stalled_links(self, host: Id) -> list[Link]:
        return [link for link in self._links.all_to(host) if link.connection.recovery.timeouts]

    def _span(self, host: Id, stage: tuple[int, float]) -> float:
        return max(stage[0] * self._timeout(host), stage[1])
