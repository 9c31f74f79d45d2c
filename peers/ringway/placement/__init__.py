"""Placement: which hosts hold the data under a key, and how to reach them.

locator      takes a request to any holder of a key, and follows redirects
hints        guesses a key's holders without a lookup
quorum       asks holders until enough of them agree
neighbours   asks a few neighbours in turn
known_hosts  how many hosts there are, and so how large a majority is
"""

from ringway.placement.hints import ClientHints, HolderHints, HostHints
from ringway.placement.known_hosts import MAX_COPIES, KnownHosts
from ringway.placement.locator import REQUEST_TIMEOUT, Declined, Locator, Redirect
from ringway.placement.neighbours import ask_neighbours, liveliest_neighbours
from ringway.placement.quorum import ask_quorum, majority

__all__ = [
    "MAX_COPIES",
    "REQUEST_TIMEOUT",
    "ClientHints",
    "Declined",
    "HolderHints",
    "HostHints",
    "KnownHosts",
    "Locator",
    "Redirect",
    "ask_neighbours",
    "ask_quorum",
    "liveliest_neighbours",
    "majority",
]
