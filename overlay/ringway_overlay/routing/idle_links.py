"""Closing the links that the overlay needed only for a moment.

Joining, measuring and refreshing a table each send one request to many hosts. Those links would be
most of an idle host's memory. The host that dialled a link closes it, since only that host knows
what the link was for.

A host that is asked to look keys up is not idle. Its next lookup may go to any host, and a
handshake would double that step's delay and cost several times its processor time. So such a host
keeps its links, within the bounds of the link cache.
"""

import math
from collections.abc import Callable, Iterable

import trio

from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.rpc import Endpoint

FEW_LINKS = 32  # so many cost too little to be worth dialling one again

_IDLE_TIMEOUT = 10.0
_MEASURED_IDLE_TIMEOUT = 1.0  # a host that was tried for the table, and did not get in
_KEEP_ALL_DURATION = 300.0  # for which no link is released after `keep_all`
_REVIEW_INTERVAL = 2.0
_KEEPING_REVIEW_INTERVAL = 60.0  # meanwhile, a review only forgets the links that have closed
_MAX_ROUND_TRIPS = 256  # measurements that are remembered


class IdleLinks:
    """Remembers which links the overlay dialled, and releases the idle ones past `FEW_LINKS`."""

    def __init__(self, endpoint: Endpoint, needed: Callable[[], Iterable[Contact]]) -> None:
        """The links to the hosts that are `needed` stay open."""
        self._endpoint = endpoint
        self._needed = needed
        self._met: dict[Id, float] = {}  # when we dialled each, oldest first
        self._round_trips: dict[Id, float] = {}  # oldest first
        self._due = self._keeping_until = 0.0

    def meet(self, host: Id) -> None:
        """Note a host that the overlay is about to call."""
        if not self._endpoint.is_linked(host):
            self._met.pop(host, None)
            self._met[host] = trio.current_time()

    def keep(self, host: Id) -> None:
        """Keep the link to a host that a service has called, and is likely to call again."""
        self._met.pop(host, None)

    def keep_all(self) -> None:
        """Hosts are being picked by key, so any link may be wanted again, if not within seconds."""
        self._keeping_until = trio.current_time() + _KEEP_ALL_DURATION

    def round_trip(self, host: Id) -> float:
        """The last round trip measured, so that no host is dialled again only to measure it."""
        if (measured := self._endpoint.round_trip(host)) == math.inf:
            return self._round_trips.get(host, math.inf)
        self._round_trips[host] = measured
        if len(self._round_trips) > _MAX_ROUND_TRIPS:
            del self._round_trips[next(iter(self._round_trips))]
        return measured

    def review(self) -> None:
        """Release idle links. This runs whenever a host is heard, so it needs no timer."""
        if (now := trio.current_time()) < self._due:
            return
        self._due, endpoint, lately = now + _REVIEW_INTERVAL, self._endpoint, now - _IDLE_TIMEOUT
        self._met = {h: at for h, at in self._met.items() if at > lately or endpoint.is_linked(h)}
        if now < self._keeping_until:
            self._due = now + _KEEPING_REVIEW_INTERVAL
        elif (excess := endpoint.count_peers() - FEW_LINKS) > 0:
            needed = {host.id for host in self._needed()}
            spare = [h for h in self._met if h not in needed and self._has_gone_quiet(h, now)]
            for host in spare[:excess]:
                endpoint.release(host)

    def _has_gone_quiet(self, host: Id, now: float) -> bool:
        silence = _MEASURED_IDLE_TIMEOUT if host in self._round_trips else _IDLE_TIMEOUT
        return self._endpoint.is_linked(host) and self._endpoint.last_heard(host) < now - silence
