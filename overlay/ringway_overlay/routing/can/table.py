"""A CAN host's view of the torus, and the decisions that need no more than that. Pure.

Every node of the split tree has one heir: the host at the `post` of its sibling, just across the
cut. The node is that host's ward. The heir watches it, takes it over once it is wholly vacant,
and is handed it by a host that no longer wants it. So no hole is contested, and none is left: the
sibling of the smallest hole has no holes, and therefore a live host at its post.
"""

from collections.abc import Container, Iterable, Iterator

from ringway_overlay.identity import Id
from ringway_overlay.link.contact import Contact
from ringway_overlay.routing.can.tiling import Tiling
from ringway_overlay.routing.can.torus import distance, torus_of
from ringway_overlay.routing.can.zones import (
    EVERYTHING,
    Dimensions,
    Zone,
    Zones,
    holding,
    overlap,
    path,
    sibling,
    volume,
    zones_of,
)
from ringway_overlay.routing.geometry import Parameters

MAX_SPARES = 32  # contacts that are kept beside the neighbours


class CanParameters(Parameters, frozen=True, kw_only=True):
    dimensions: Dimensions = 5  # log2(1,000) / 2: the paper's choice for logarithmic paths


class ZoneTable:
    """One host's zones, its neighbours, and some spare contacts."""

    def __init__(self, me: Contact, dimensions: int) -> None:
        self.me = me
        self.torus = torus_of(dimensions)
        self.neighbours: dict[Id, Contact] = {}  # their zones touch ours, or overlap them
        # Other hosts, the latest last: they reconnect a host whose neighbours have all died.
        self.spares: dict[Id, Contact] = {}
        self._tiling: Tiling | None = None

    @property
    def zones(self) -> Zones:
        return zones_of(self.me)

    # Changes

    def hold(self, zones: Iterable[Zone]) -> None:
        self.me = holding(self.me, zones, self.torus.dimensions)
        self._tiling = None
        if self.zones:  # a host that is leaving still has lookups to forward, and goodbyes to say
            for host in list(self.neighbours.values()):
                self.put(host)

    def put(self, host: Contact) -> bool:
        """File a host according to its zones, and say whether the neighbours changed."""
        before = self.neighbours.get(host.id)
        if self.touches(host):
            self.spares.pop(host.id, None)
            self.neighbours[host.id] = host
        else:
            self.neighbours.pop(host.id, None)
            self.remember(host)
        if changed := before != self.neighbours.get(host.id):
            self._tiling = None
        return changed

    def remember(self, host: Contact) -> None:
        if host.id != self.me.id and host.id not in self.neighbours:
            self.spares.pop(host.id, None)
            self.spares[host.id] = host
            if len(self.spares) > MAX_SPARES:
                del self.spares[next(iter(self.spares))]

    def drop(self, host: Id) -> Contact | None:
        """Forget a host, and return it if it was a neighbour."""
        self._tiling = None
        self.spares.pop(host, None)
        return self.neighbours.pop(host, None)

    # Routing

    def owns(self, key: Id) -> bool:
        return path(key).startswith(self.zones)

    def next_hops(self, key: Id, previous: Id | None, dead: Container[Id]) -> Iterator[Contact]:
        if self.owns(key):
            return
        here = distance(key, self.me)
        for rank, host in sorted((distance(key, h), h) for h in self.neighbours.values()):
            # The sender only seems nearer if one of us has an old idea of the other's zones.
            if rank < here and host.id != previous and host.id not in dead:
                yield host

    def children(self, origin: Id) -> Iterator[Contact]:
        """The neighbours whose route to a key starts here. Each host has one such parent."""
        goal = self.torus.point(origin)
        for host in self.neighbours.values():
            step = self.torus.exit(zones_of(host), goal)
            if step and any(self.torus.separation(step, zone) == 0 for zone in self.zones):
                yield host

    # The neighbourhood

    def touches(self, host: Contact) -> bool:
        return self.torus.touch(self.zones, zones_of(host))

    def touching(self, zones: Zones) -> list[Contact]:
        return [h for h in self.neighbours.values() if self.torus.touch(zones, zones_of(h))]

    def overlapping(self, zones: Zones) -> list[Contact]:
        return [host for host in self.neighbours.values() if overlap(zones, zones_of(host))]

    def is_occupied(self, zone: Zone) -> bool:
        return overlap(self.zones, (zone,)) or bool(self.overlapping((zone,)))

    def gaps(self) -> list[Zone]:
        return self._known().gaps(self.me)

    def heir(self, zone: Zone) -> Contact | None:
        return self._known().holder(self.torus.post(sibling(zone)))

    def heirs(self) -> list[Contact]:
        found = (self.heir(zone) for zone in self.zones if zone != EVERYTHING)
        return [host for host in found if host and host is not self.me]

    def partners(self) -> list[Contact]:
        """The neighbours at the posts of our wards. Each watches us as we watch it."""
        found = (self._known().holder(self.torus.post(ward)) for ward in self._wards())
        return [host for host in found if host and host is not self.me]

    def unheld_wards(self) -> list[Zone]:
        """Our wards that may be vacant: we know of nobody at their posts."""
        return [
            ward
            for ward in self._wards()
            if not self._known().holder(self.torus.post(ward)) and not overlap(self.zones, (ward,))
        ]

    def _wards(self) -> Iterator[Zone]:
        for zone in self.zones:
            for depth in range(len(zone), 0, -1):
                if self.torus.post(zone[:depth]).startswith(zone):
                    yield sibling(zone[:depth])

    def _known(self) -> Tiling:
        if self._tiling is None:
            self._tiling = Tiling(self.torus, [*self.neighbours.values(), self.me])
        return self._tiling


def roomiest(host: Contact, neighbours: Iterable[Contact]) -> Contact:
    """Who should make room for a newcomer: the host it came to, unless a neighbour holds more."""
    return max((host, *neighbours), key=lambda each: volume(zones_of(each)))
