"""Who may do what: capability chains, the tickets that carry them, and their revocation. Pure."""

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
