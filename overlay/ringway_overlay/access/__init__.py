"""Who may do what: capability chains, the tickets that carry them, and their revocation. Pure.

A `Chain` of signed grants leads from the network's root key to a peer's key. A `Ticket` carries a
chain as text, `Credentials` pair a chain with its secret key, and `Trust` is what a running peer
checks other peers' chains against.
"""

from ringway_overlay.access.chain import (
    CLIENT,
    HOST,
    INSPECT,
    MEMBER,
    SKEW_ALLOWANCE,
    Chain,
    GrantId,
    format_date,
)
from ringway_overlay.access.credentials import Credentials
from ringway_overlay.access.revocation import Revocation
from ringway_overlay.access.ticket import Network, Ticket
from ringway_overlay.access.trust import Revoked, Trust

__all__ = [
    "CLIENT",
    "HOST",
    "INSPECT",
    "MEMBER",
    "SKEW_ALLOWANCE",
    "Chain",
    "Credentials",
    "GrantId",
    "Network",
    "Revocation",
    "Revoked",
    "Ticket",
    "Trust",
    "format_date",
]
