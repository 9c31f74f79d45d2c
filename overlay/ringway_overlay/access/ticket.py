"""A ticket: everything that it takes to get into a network, as one string."""

import base64
import binascii
import hashlib
import re
from dataclasses import dataclass, field
from typing import Self

from msgspec.structs import astuple

from ringway_overlay import codec
from ringway_overlay.access.chain import Chain, Key
from ringway_overlay.errors import BadInput, Malformed
from ringway_overlay.identity import Id, Identity

_VERSION = 1
_FORM = re.compile(r"ringway([0-9]{1,6})\.(.*)")
_CHECKSUM_SIZE = 4


class Network(codec.Message, frozen=True):
    """What all peers of a network agree on."""

    root: Key
    name: str
    overlay: str
    parameters: dict[str, int | str]
    live_only: bool = False  # it has no root group, and nothing that stands on agreement

    @property
    def id(self) -> Id:
        return Id.of(self.root)


class _TicketContent(codec.Message, frozen=True):
    network: Network
    contacts: tuple[str, ...]
    chain: bytes
    seed: Key | None = None

    def __repr__(self) -> str:
        return "<the content of a ticket>"


@dataclass(frozen=True)
class Ticket:
    """A capability, its network, and the addresses of hosts to get in by."""

    network: Network
    contacts: tuple[str, ...]
    chain: Chain
    # The throwaway key that the chain was issued to, unless it went to a named key.
    bearer: Identity | None = field(default=None, repr=False)

    def encode(self) -> str:
        seed = self.bearer.seed if self.bearer else None
        # The last field is left out where it can be, so a ticket's text is the same in any release.
        network = astuple(self.network)[: None if self.network.live_only else -1]
        content = codec.encode((network, self.contacts, bytes(self.chain), seed))
        text = base64.urlsafe_b64encode(content + _checksum(content)).decode()
        return f"ringway{_VERSION}.{text.rstrip('=')}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a ticket, even one that a mail program wrapped or quoted. No error repeats it."""
        if not isinstance(text, str):
            raise BadInput(f"a ticket is text, not {type(text).__name__}")
        form = _FORM.fullmatch("".join(text.split()).strip("\ufeff'\"`<>"))
        if not form:
            raise BadInput(f"that is not a ticket: a ticket starts with 'ringway{_VERSION}.'")
        if int(form[1]) != _VERSION:
            raise BadInput(f"this ticket has format {form[1]}, which needs a newer Ringway")
        try:
            data = base64.urlsafe_b64decode(form[2].encode() + b"==")
            if data[-_CHECKSUM_SIZE:] != _checksum(data[:-_CHECKSUM_SIZE]):
                raise Malformed("wrong checksum")
            content = codec.decode(data[:-_CHECKSUM_SIZE], _TicketContent)
        except (binascii.Error, UnicodeError, Malformed):
            raise BadInput("the ticket is damaged: part of it is missing or was changed") from None
        chain = Chain.verify(content.network.root, content.chain)
        bearer = Identity(content.seed) if content.seed else None
        return cls(content.network, content.contacts, chain, bearer)


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:_CHECKSUM_SIZE]
