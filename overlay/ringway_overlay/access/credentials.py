"""A key together with its capability: what a peer shows, and what it delegates from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ringway_overlay.access.chain import (
    CLIENT,
    HOST,
    LAST_DATE,
    MAX_NAME,
    SERIAL_SIZE,
    Chain,
    Grant,
    format_date,
)
from ringway_overlay.access.ticket import Network, Ticket
from ringway_overlay.errors import BadInput, Denied
from ringway_overlay.identity import Identity


@dataclass(frozen=True)
class Credentials:
    """A secret key, the chain that was issued to it, and the network that both belong to."""

    network: Network
    identity: Identity
    chain: Chain
    # The keys that passed the chain on in this process. They can revoke what they issued.
    forebears: tuple[Identity, ...] = ()

    @classmethod
    def of_root(cls, network: Network, root: Identity) -> Self:
        if root.key != network.root:
            raise Denied(f"that is not the root key of the network {network.name}")
        return cls(network, root, Chain(root.key))

    @classmethod
    def redeem(cls, ticket: Ticket, *own: Identity) -> Self:
        """Pair a ticket with the key it was issued to: the one it carries, or one of our own."""
        for identity in (ticket.bearer, *own):
            if identity and identity.key == ticket.chain.holder:
                return cls(ticket.network, identity, ticket.chain)
        raise Denied("this ticket was issued to another machine's key")

    def pass_to(self, identity: Identity) -> Self:
        """The same rights and name for another key, since two processes never share one."""
        if identity.key == self.identity.key:
            return self
        rights = (HOST if self.chain.allows(HOST) else CLIENT,)
        chain = self.chain.extend(self.identity, Grant(identity.key, "", rights))
        return type(self)(self.network, identity, chain, (*self.forebears, self.identity))

    def invite(
        self,
        audience: Identity | bytes,
        rights: Sequence[str],
        *,
        name: str,
        contacts: Sequence[str] = (),
        expires: int | None = None,
        serial: bytes = b"",
    ) -> Ticket:
        """Issue a ticket to a public key, or to a throwaway identity that the ticket carries."""
        if len(name) > MAX_NAME or "/" in name or not name.isprintable():
            raise BadInput(f"a name is at most {MAX_NAME} printable characters, with no '/'")
        bearer, key = (None, audience) if isinstance(audience, bytes) else (audience, audience.key)
        grant = Grant(key, name, tuple(rights), expires, serial[:SERIAL_SIZE])
        chain = self.chain.extend(self.identity, grant)
        return Ticket(self.network, tuple(contacts), chain, bearer)

    def expiry_after(self, ttl: float | None, wall_time: float) -> int | None:
        """When a ticket issued now should expire. None lasts as long as this capability."""
        self.chain.check_current(wall_time)
        if ttl is None:
            return None
        if not 0 < ttl <= LAST_DATE - wall_time:
            raise BadInput("a ttl must be above zero, and end before the year 10000")
        if self.chain.expires is not None and wall_time + ttl > self.chain.expires:
            ends = format_date(self.chain.expires)
            raise BadInput(f"the ttl outlasts the issuer's own capability, which ends at {ends}")
        return math.ceil(wall_time + ttl)
