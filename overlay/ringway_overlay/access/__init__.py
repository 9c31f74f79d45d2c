"""Who may do what: capability chains, and the tickets that carry them. Pure."""

from ringway_overlay.access.chain import CLIENT, HOST, INSPECT, MEMBER, SKEW_ALLOWANCE, Chain
from ringway_overlay.access.credentials import Credentials
from ringway_overlay.access.ticket import Network, Ticket

__all__ = [
    "CLIENT",
    "HOST",
    "INSPECT",
    "MEMBER",
    "SKEW_ALLOWANCE",
    "Chain",
    "Credentials",
    "Network",
    "Ticket",
]
