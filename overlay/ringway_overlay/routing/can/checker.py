"""The CAN invariant: one zone a host, zones that tile the torus, and exact neighbours."""

import itertools
from collections.abc import Iterator, Sequence

from ringway_overlay.routing.can.table import CanParameters
from ringway_overlay.routing.can.tiling import Tiling
from ringway_overlay.routing.can.torus import torus_of
from ringway_overlay.routing.can.zones import EVERYTHING, merged, volume, zones_of
from ringway_overlay.routing.geometry import Snapshot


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
    if hosts and (held := merged(zone for zone, _ in claims)) != (EVERYTHING,):
        yield f"{1 - volume(held):.2%} of the space has no owner"
    for snapshot in hosts:
        if (count := len(zones_of(snapshot.host))) != 1:
            yield f"{snapshot.host.id.short} has {count} zones"
