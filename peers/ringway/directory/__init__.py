"""Leases through which two sides find each other, with no broker. Their content is opaque here.

A lease is kept at a place, by the three hosts that hold the place's key. Registering it at a
majority also reads the other side's leases there, so of any two that match, one finds the other.
A side that looks for nothing is found by a search, which only reads.
"""

from ringway.directory.client import Directory
from ringway.directory.declaration import DIRECTORY_SERVICE, DirectoryStatistics
from ringway.directory.lease import Lease
from ringway.directory.protocol import (
    LEASE_TTL,
    SETTLING_TIME,
    LeaseKey,
    LeaseKind,
    Listing,
    NamedListing,
    SearchableKind,
    slots_for,
)
from ringway.directory.search import LeaseSearch
from ringway.directory.server import DirectoryServer, LeasePolicy

__all__ = [
    "DIRECTORY_SERVICE",
    "LEASE_TTL",
    "SETTLING_TIME",
    "Directory",
    "DirectoryServer",
    "DirectoryStatistics",
    "Lease",
    "LeaseKey",
    "LeaseKind",
    "LeasePolicy",
    "LeaseSearch",
    "Listing",
    "NamedListing",
    "SearchableKind",
    "slots_for",
]
