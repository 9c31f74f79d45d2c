"""Everything outside a peer: network, names, disk, wall clock and randomness.

A peer reaches these only through the `World` of `interfaces`, so the same code runs in the `real`
world and in the `simulated` one. A peer on real UDP never imports the simulated world.
"""

from ringway_overlay.world.address import Address, format_address, parse_address
from ringway_overlay.world.database import Database, DiskFailure
from ringway_overlay.world.interfaces import Disk, Port, Receiver, World
from ringway_overlay.world.timers import Timers

__all__ = [
    "Address",
    "Database",
    "Disk",
    "DiskFailure",
    "Port",
    "Receiver",
    "Timers",
    "World",
    "format_address",
    "parse_address",
]
