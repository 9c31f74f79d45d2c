"""Revocation: hosts keep signed entries in a bulletin of the store, and clients follow a host.

Each peer's `Trust` then refuses the revoked, and ends the links that it has to them.
"""

from ringway.revocation.cache import keep_cached, load_cached
from ringway.revocation.declaration import REVOCATION_SERVER, REVOCATION_SERVICE

__all__ = [
    "REVOCATION_SERVER",
    "REVOCATION_SERVICE",
    "keep_cached",
    "load_cached",
]
