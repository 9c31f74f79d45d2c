"""Dial-back, by which one host shows another that strangers can reach it, as in libp2p's AutoNAT.

The DIAL_BACK datagram leaves from a new port. From the usual port it would prove nothing: a NAT or
a firewall lets in what looks like a reply.
"""

import contextlib
from collections.abc import Iterator
from enum import IntEnum

import trio

from ringway_overlay.codec import Message
from ringway_overlay.link.cache import LinkCache
from ringway_overlay.link.contact import AddressText, Remote
from ringway_overlay.link.datagrams import LINK_ID_SIZE, DatagramKind
from ringway_overlay.link.link import LinkOwner
from ringway_overlay.link.paths import describe, parse_valid
from ringway_overlay.tasks import for_each
from ringway_overlay.world import Address

TOKEN_SIZE = LINK_ID_SIZE


class DialBackOutcome(IntEnum):
    SENT = 0  # to at least one address
    UNRESOLVED = 1  # a name is unknown
    UNSENT = 2  # the system refused every datagram


class DialBackResult(Message, frozen=True):
    outcome: DialBackOutcome
    seen: AddressText  # where the request came from: empty, if it was forwarded


class DialBack:
    """Both sides of a dial-back: `expecting` one, and `make` for another host."""

    def __init__(self, owner: LinkOwner, links: LinkCache) -> None:
        self._links = links
        self._auth = owner.auth
        self._owner = owner
        self._awaited: dict[bytes, trio.Event] = {}

    @contextlib.contextmanager
    def expecting(self) -> Iterator[tuple[bytes, trio.Event]]:
        """A token to give to other hosts, and the event of its coming back."""
        token = self._auth.new_link_id()
        self._awaited[token] = trio.Event()
        try:
            yield token, self._awaited[token]
        finally:
            del self._awaited[token]

    def take(self, datagram: bytes) -> bool:
        """Note an arrival, and say whether its token is ours. A late token is still recognised."""
        if (token := datagram[1:]) in self._awaited:
            self._awaited[token].set()
        return self._auth.is_link_id(token)

    async def make(self, caller: Remote, token: bytes) -> DialBackResult:
        world, link = self._owner.world, self._links.direct_to(caller.id)
        outcomes: set[DialBackOutcome] = set()

        async def call(address: Address) -> None:
            if not (found := await world.resolve(address)):
                outcomes.add(DialBackOutcome.UNRESOLVED)
            for each in found:
                if port.send(bytes([DatagramKind.DIAL_BACK]) + token, each):
                    outcomes.add(DialBackOutcome.SENT)

        port = world.bind((self._owner.port.address[0], 0), lambda _: None)
        with contextlib.closing(port):
            await for_each(parse_valid(caller.contact.addresses), call)
        seen = describe(link.path) if link else ""
        if DialBackOutcome.UNRESOLVED in outcomes:
            return DialBackResult(DialBackOutcome.UNRESOLVED, seen)
        return DialBackResult(DialBackOutcome.SENT if outcomes else DialBackOutcome.UNSENT, seen)
