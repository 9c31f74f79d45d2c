"""Who holds a key: views of its holders, the size of their majorities, and reaching one of them."""

from ringway.placement.hints import HolderHints
from ringway.placement.known_hosts import MAX_COPIES, KnownHosts
from ringway.placement.locator import REQUEST_TIMEOUT, Locator, Redirect
from ringway.placement.quorum import ask_quorum
from ringway.placement.view import ShardView, has_majority_of_latest, majority

__all__ = [
    "MAX_COPIES",
    "REQUEST_TIMEOUT",
    "HolderHints",
    "KnownHosts",
    "Locator",
    "Redirect",
    "ShardView",
    "ask_quorum",
    "has_majority_of_latest",
    "majority",
]
