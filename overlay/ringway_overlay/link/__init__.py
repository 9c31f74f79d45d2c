"""Encrypted, reliable links over UDP, with calls and streams on top."""

from ringway_overlay.link.budgets import Budgets
from ringway_overlay.link.calls import Calls
from ringway_overlay.link.contact import Contact, Remote, Via
from ringway_overlay.link.failures import (
    Abandoned,
    Busy,
    Closed,
    Expelled,
    Left,
    NotServed,
    Refused,
    Unreachable,
)
from ringway_overlay.link.link import OnOverdue
from ringway_overlay.link.methods import Method, StreamMethod
from ringway_overlay.link.questions import Asked, Unanswered
from ringway_overlay.link.quota import Quota
from ringway_overlay.link.rpc_endpoint import Endpoint, open_endpoint
from ringway_overlay.link.stream import MAX_MESSAGE, Stream
from ringway_overlay.link.traffic import Traffic

__all__ = [
    "MAX_MESSAGE",
    "Abandoned",
    "Asked",
    "Budgets",
    "Busy",
    "Calls",
    "Closed",
    "Contact",
    "Endpoint",
    "Expelled",
    "Left",
    "Method",
    "NotServed",
    "OnOverdue",
    "Quota",
    "Refused",
    "Remote",
    "Stream",
    "StreamMethod",
    "Traffic",
    "Unanswered",
    "Unreachable",
    "Via",
    "open_endpoint",
]
