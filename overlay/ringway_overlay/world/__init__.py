"""Everything outside a peer: network, names, disk, wall clock and randomness.

The simulated world is in `world.simulated`, which a peer on real UDP never imports.
"""

from ringway_overlay.world.address import Address, format_address, parse_address
from ringway_overlay.world.database import Database, DiskFailure
from ringway_overlay.world.interfaces import Disk, Port, Receiver, World

__all__ = [
    "Address",
    "Database",
    "Disk",
    "DiskFailure",
    "Port",
    "Receiver",
    "World",
    "format_address",
    "parse_address",
]
