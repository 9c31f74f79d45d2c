"""Encrypted, reliable links over UDP, with calls and streams on top."""

from ringway_overlay.link.contact import Contact, Remote, Via
from ringway_overlay.link.errors import (
    Abandoned,
    Left,
    NotServed,
    PeerRevoked,
    Refused,
    Unreachable,
)
from ringway_overlay.link.link import OnOverdue
from ringway_overlay.link.traffic import Traffic

__all__ = [
    "Abandoned",
    "Contact",
    "Left",
    "NotServed",
    "OnOverdue",
    "PeerRevoked",
    "Refused",
    "Remote",
    "Traffic",
    "Unreachable",
    "Via",
]
