"""Everything outside a peer: network, names, disk, wall clock and randomness.

The simulated world is in `world.simulated`, which a peer on real UDP never imports.
"""

from ringway_overlay.world.address import Address, format_address, parse_address
from ringway_overlay.world.contract import Disk, Port, Receiver, World
from ringway_overlay.world.database import Database, DiskFailure
from ringway_overlay.world.tasks import Signal, Stint, open_background, open_nursery

__all__ = [
    "Address",
    "Database",
    "Disk",
    "DiskFailure",
    "Port",
    "Receiver",
    "Signal",
    "Stint",
    "World",
    "format_address",
    "open_background",
    "open_nursery",
    "parse_address",
]
