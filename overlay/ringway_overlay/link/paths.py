"""The two kinds of path to a peer: straight to an address, or through a host that forwards."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ringway_overlay.errors import BadInput
from ringway_overlay.identity import KEY_SIZE, Id
from ringway_overlay.link.contact import Via
from ringway_overlay.link.transport import cipher
from ringway_overlay.world.address import Address, format_address, parse_address


class ForwardedPath(NamedTuple):
    via: Via
    peer: Id


NetworkPath = Address | ForwardedPath


def overhead_of(path: NetworkPath) -> int:
    """The bytes by which a datagram grows on this path."""
    return cipher.OVERHEAD + KEY_SIZE if isinstance(path, ForwardedPath) else 0


def describe(path: NetworkPath) -> str:
    if isinstance(path, ForwardedPath):
        return f"{path.peer.short} through host {path.via.id.short}"
    return format_address(path)


def parse_valid(addresses: Iterable[str]) -> Iterator[Address]:
    """Parse the addresses that another peer gave, and skip any that are malformed."""
    for address in addresses:
        with contextlib.suppress(BadInput):
            yield parse_address(address)
