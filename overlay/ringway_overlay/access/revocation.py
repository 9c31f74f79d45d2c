"""A revocation: an issuer's signed word that a grant is void, and with it all that follow from it.

It carries the chain down to that grant, so anyone can check that its signer stands above.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Self

from msgspec import Meta

from ringway_overlay import codec
from ringway_overlay.access.chain import Chain
from ringway_overlay.errors import Denied, Malformed
from ringway_overlay.identity import Identity, is_signed

_DOMAIN = b"ringway revocation 1\0"


class _RevocationContent(codec.Message, frozen=True, forbid_unknown_fields=True):
    chain: bytes
    depth: Annotated[int, Meta(ge=0)]
    signature: Annotated[bytes, Meta(min_length=64, max_length=64)]


@dataclass(frozen=True)
class Revocation:
    """A revocation whose signature holds."""

    target: Chain  # whose last grant is the one that is revoked
    signer: Chain  # the start of it that leads to the signer's key: empty for the root key
    signature: bytes

    @classmethod
    def sign(cls, target: Chain, keys: Iterable[Identity]) -> Self:
        """With whichever of the keys stands highest above the grant."""
        by_key = {identity.key: identity for identity in keys}
        for depth in range(len(target.grants)):
            if identity := by_key.get((signer := target.prefix(depth)).holder):
                return cls(target, signer, identity.sign(_statement(target)))
        raise Denied(
            f"only an issuer above the capability {target.id.hex()} can revoke it, or the root key"
        )

    @classmethod
    def verify(cls, root: bytes, data: bytes) -> Self:
        """Check an encoded revocation against a root key, or raise `Denied`."""
        try:
            content = codec.decode(data, _RevocationContent)
        except Malformed as error:
            raise Denied(f"the revocation cannot be understood: {error}") from None
        target = Chain.verify(root, content.chain)
        signer = target.prefix(content.depth)
        if signer == target or not is_signed(signer.holder, _statement(target), content.signature):
            raise Denied("the revocation was not signed by an issuer above the capability")
        return cls(target, signer, content.signature)

    def __bytes__(self) -> bytes:
        return codec.encode(
            _RevocationContent(bytes(self.target), len(self.signer.grants), self.signature)
        )


def _statement(target: Chain) -> bytes:
    return _DOMAIN + target.id
