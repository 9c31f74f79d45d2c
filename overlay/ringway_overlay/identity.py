"""Ed25519 identities, and the 256-bit space in which their hashes are positions."""

import functools
import hashlib
import re
from typing import Self

import nacl.exceptions
import nacl.signing

from ringway_overlay.errors import BadInput, Malformed

BITS = 256
SPACE = 1 << BITS
KEY_SIZE = 32

_MAX_CACHED_SIZE = 512  # bytes of a message whose signature check is remembered
_KEY_FILE = re.compile(r"ringway-secret-key-1:([0-9a-f]{64})")


class Id(int):
    """A position in the space: of a peer, a network or a key. It prints as 64 hex digits."""

    __slots__ = ()

    @classmethod
    def of(cls, data: bytes) -> Self:
        return cls.from_bytes(hashlib.sha256(data).digest())

    @classmethod
    def _from_wire(cls, value: object) -> Self:
        """The hook by which the codec reads one."""
        if not isinstance(value, bytes) or len(value) != KEY_SIZE:
            raise Malformed(f"an id is {KEY_SIZE} bytes")
        return cls.from_bytes(value)

    def __bytes__(self) -> bytes:
        return self.to_bytes(KEY_SIZE)

    def hex(self) -> str:
        return f"{self:064x}"

    __str__ = hex

    @property
    def short(self) -> str:
        return self.hex()[:8]

    def __repr__(self) -> str:
        return f"<Id {self.short}>"


class Identity:
    """A secret signing key, with its public key and id."""

    def __init__(self, seed: bytes) -> None:
        self._signer = nacl.signing.SigningKey(seed)
        self.seed = seed
        self.key = bytes(self._signer.verify_key)
        self.id = Id.of(self.key)

    def sign(self, message: bytes) -> bytes:
        return self._signer.sign(message).signature

    def to_file(self) -> bytes:
        return f"ringway-secret-key-1:{self.seed.hex()}\n".encode()

    @classmethod
    def from_file(cls, content: bytes, origin: object) -> Self:
        found = _KEY_FILE.fullmatch(content.decode("utf-8-sig", "replace").strip())
        if not found:
            raise BadInput(f"{origin} is damaged, or is not a key file that this version can read")
        return cls(bytes.fromhex(found[1]))

    def __repr__(self) -> str:
        return f"<Identity {self.id.short}>"


def is_signed(key: bytes, message: bytes, signature: bytes) -> bool:
    return (_remembered if len(message) <= _MAX_CACHED_SIZE else _verify)(key, message, signature)


def _verify(key: bytes, message: bytes, signature: bytes) -> bool:
    try:
        nacl.signing.VerifyKey(key).verify(message, signature)
    except nacl.exceptions.CryptoError:
        return False
    return True


# Chains share their upper links, and a peer shows the same proof in every handshake.
_remembered = functools.lru_cache(maxsize=1024)(_verify)
