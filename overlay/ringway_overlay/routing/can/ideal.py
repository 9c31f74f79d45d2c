"""A CAN as it is after its hosts have joined one by one."""

from collections.abc import Sequence

from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.routing.can.table import CanParameters, Table, roomiest
from ringway_overlay.routing.can.tiling import Tiling
from ringway_overlay.routing.can.torus import torus_of
from ringway_overlay.routing.can.zones import EVERYTHING, divided, holding, path, zones_of


class IdealTorus:
    def __init__(self, hosts: Sequence[Contact], parameters: CanParameters) -> None:
        self._dimensions = parameters.dimensions
        founder = holding(hosts[0], [EVERYTHING], self._dimensions)
        self.hosts = {founder.id: founder}
        self._tiling = Tiling(torus_of(self._dimensions), [founder])
        for host in hosts[1:]:
            self._admit(host)

    def table(self, host: Id) -> Table:
        table = Table(self.hosts[host], self._dimensions)
        for neighbour in self._tiling.around(table.me):
            table.put(neighbour)
        return table

    def owner(self, key: Id) -> Id:
        holder = self._tiling.holder(path(key))
        assert holder is not None, "splits leave no holes"
        return holder.id

    def _admit(self, newcomer: Contact) -> None:
        donor = self.hosts[self.owner(newcomer.id)]
        while (roomier := roomiest(donor, self._tiling.around(donor))) is not donor:
            donor = roomier
        kept, given = divided(zones_of(donor), newcomer.id)
        self._tiling.remove(donor)
        for host, zones in ((donor, kept), (newcomer, (given,))):
            self.hosts[host.id] = holding(host, zones, self._dimensions)
            self._tiling.place(self.hosts[host.id])
