"""A converged CAN: one zone a host, zones that tile the torus, and exact neighbours. Pure.

`ConvergedTorus` builds one by letting the hosts join in turn, and `check_torus` checks a real one.
"""

import itertools
from collections.abc import Iterator, Sequence

from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.routing.can import zones
from ringway_overlay.routing.can.table import CanParameters, ZoneTable, roomiest
from ringway_overlay.routing.can.tiling import Tiling
from ringway_overlay.routing.can.torus import torus_of
from ringway_overlay.routing.can.zones import EVERYTHING, holding, zones_of
from ringway_overlay.routing.geometry import Snapshot


class ConvergedTorus:
    def __init__(self, hosts: Sequence[Contact], parameters: CanParameters) -> None:
        self._dimensions = parameters.dimensions
        founder = holding(hosts[0], [EVERYTHING], self._dimensions)
        self.hosts = {founder.id: founder}
        self._tiling = Tiling(torus_of(self._dimensions), [founder])
        for host in hosts[1:]:
            self._admit(host)

    def table(self, host: Id) -> ZoneTable:
        table = ZoneTable(self.hosts[host], self._dimensions)
        for neighbour in self._tiling.around(table.me):
            table.put(neighbour)
        return table

    def owner(self, key: Id) -> Id:
        holder = self._tiling.holder(zones.path(key))
        assert holder is not None, "splits leave no holes"
        return holder.id

    def _admit(self, newcomer: Contact) -> None:
        donor = self.hosts[self.owner(newcomer.id)]
        while (roomier := roomiest(donor, self._tiling.around(donor))) is not donor:
            donor = roomier
        kept, given = zones.divided(zones_of(donor), newcomer.id)
        self._tiling.remove(donor)
        for host, share in ((donor, kept), (newcomer, (given,))):
            self.hosts[host.id] = holding(host, share, self._dimensions)
            self._tiling.place(self.hosts[host.id])


def check_torus(hosts: Sequence[Snapshot], parameters: CanParameters) -> Iterator[str]:
    if faults := list(_check_zones(hosts)):
        yield from faults
        return  # who should neighbour whom is not yet defined
    tiling = Tiling(torus_of(parameters.dimensions), [each.host for each in hosts])
    for snapshot in hosts:
        # Sharing a face is mutual, so lists that are exact are also symmetric.
        if set(snapshot.sections["neighbours"]) != set(tiling.around(snapshot.host)):
            yield f"{snapshot.host.id.short} has the wrong neighbours"


def _check_zones(hosts: Sequence[Snapshot]) -> Iterator[str]:
    claims = sorted((zone, each.host.id) for each in hosts for zone in zones_of(each.host))
    for (zone, host), (following, other) in itertools.pairwise(claims):
        if following.startswith(zone):
            yield f"the zones of {host.short} and {other.short} overlap"
    if hosts and (held := zones.merged(zone for zone, _ in claims)) != (EVERYTHING,):
        yield f"{1 - zones.volume(held):.2%} of the space has no owner"
    for snapshot in hosts:
        if (count := len(zones_of(snapshot.host))) != 1:
            yield f"{snapshot.host.id.short} has {count} zones"
