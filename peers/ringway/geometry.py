"""All that another package needs to add a geometry, under the entry point `ringway.geometries`."""

from ringway_overlay.access import HOST
from ringway_overlay.codec import Message
from ringway_overlay.identity import BITS, Id
from ringway_overlay.link import Contact, Unreachable
from ringway_overlay.routing import Converged, Geometry, Overlay, Parameters, Snapshot
from ringway_overlay.routing.pace import Pace
from ringway_overlay.routing.portrait import Portrait
from ringway_overlay.rpc import Method

__all__ = [
    "BITS",
    "HOST",
    "Contact",
    "Converged",
    "Geometry",
    "Id",
    "Message",
    "Method",
    "Overlay",
    "Pace",
    "Parameters",
    "Portrait",
    "Snapshot",
    "Unreachable",
]
