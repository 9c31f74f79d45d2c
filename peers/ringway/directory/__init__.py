"""Leases through which two sides find each other, with no broker. Their content is opaque here.

A lease is kept at a place, by the three hosts that hold the place's key. Registering it at a
majority also reads the other side's leases there, so of any two that match, one finds the other.
A side that looks for nothing is found by a search, which only reads.
"""

from ringway.directory.declaration import DIRECTORY_SERVICE, DirectoryStatistics
from ringway.directory.directory import Directory
from ringway.directory.holder import Holder, Terms
from ringway.directory.lease import Lease
from ringway.directory.protocol import (
    LIFETIME,
    SETTLING,
    Holding,
    LeaseKey,
    Listing,
    Side,
    SoughtSide,
    places_for,
)
from ringway.directory.rents import Rent, Rents, content_weight, reading_cost
from ringway.directory.search import Search

__all__ = [
    "DIRECTORY_SERVICE",
    "LIFETIME",
    "SETTLING",
    "Directory",
    "DirectoryStatistics",
    "Holder",
    "Holding",
    "Lease",
    "LeaseKey",
    "Listing",
    "Rent",
    "Rents",
    "Search",
    "Side",
    "SoughtSide",
    "Terms",
    "content_weight",
    "places_for",
    "reading_cost",
]
