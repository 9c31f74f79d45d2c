"""Finding the hosts that hold a key, on whichever geometry the network uses.

Services see a `Router` (`router`). A client's router asks a host (`client`). A host's router
(`host`, `membership`) keeps a table by the rules of a `Geometry` (`geometry`), and each built-in
geometry has a folder. The rest is written once, for all geometries:

- `lookups`, `recursive`, `iterative` and `hedging` find a key's owner and holders.
- `liveness` decides that a host is dead, and `reachability` that this host cannot be dialled.
- `merging` joins overlays after a partition.
- `broadcast` reaches every host.
"""

from ringway_overlay.routing.client import open_client_router
from ringway_overlay.routing.geometry import Converged, Geometry, Overlay, Parameters, Snapshot
from ringway_overlay.routing.hedging import AllUnreachable, first_answer
from ringway_overlay.routing.host import HostRouter
from ringway_overlay.routing.membership import open_host_router
from ringway_overlay.routing.messages import Route
from ringway_overlay.routing.registry import DEFAULT_OVERLAY, geometry_named, geometry_names
from ringway_overlay.routing.router import Router, survey

__all__ = [
    "DEFAULT_OVERLAY",
    "AllUnreachable",
    "Converged",
    "Geometry",
    "HostRouter",
    "Overlay",
    "Parameters",
    "Route",
    "Router",
    "Snapshot",
    "first_answer",
    "geometry_named",
    "geometry_names",
    "open_client_router",
    "open_host_router",
    "survey",
]
