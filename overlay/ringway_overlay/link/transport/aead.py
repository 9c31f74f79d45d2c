"""ChaCha20-Poly1305 with Noise's nonces, straight from PyNaCl's libsodium.

This is the one module that reaches into PyNaCl. Its public functions check their arguments for
three times as long as a small packet takes to seal, which was a tenth of the time of a store's get.
"""

from nacl import bindings  # noqa: F401 - importing it initialises libsodium
from nacl._sodium import ffi, lib

from ringway_overlay.errors import Malformed

TAG_SIZE = 16
KEY_SIZE = 32

_BYTES, _NULL = ffi.typeof("unsigned char[]"), ffi.NULL


def encrypt(key: bytes, counter: int, header: bytes, plaintext: bytes) -> bytes:
    if len(key) != KEY_SIZE:  # it is the one length that libsodium is not told
        raise ValueError(f"a key has {KEY_SIZE} bytes")
    nonce, size = (counter << 32).to_bytes(12, "little"), len(plaintext)
    out = ffi.new(_BYTES, size + TAG_SIZE)
    lib.crypto_aead_chacha20poly1305_ietf_encrypt(
        out, _NULL, plaintext, size, header, len(header), _NULL, nonce, key
    )
    ciphertext: bytes = ffi.buffer(out)[:]
    return ciphertext


def decrypt(key: bytes, counter: int, header: bytes, ciphertext: bytes) -> bytes:
    if len(key) != KEY_SIZE:
        raise ValueError(f"a key has {KEY_SIZE} bytes")
    nonce, size = (counter << 32).to_bytes(12, "little"), len(ciphertext)
    if size < TAG_SIZE:
        raise Malformed("the ciphertext is cut short")
    out = ffi.new(_BYTES, size - TAG_SIZE)
    if lib.crypto_aead_chacha20poly1305_ietf_decrypt(
        out, _NULL, _NULL, ciphertext, size, header, len(header), nonce, key
    ):
        raise Malformed("the ciphertext is not authentic")
    plaintext: bytes = ffi.buffer(out)[:]
    return plaintext


def rekey(key: bytes) -> bytes:
    return encrypt(key, 2**64 - 1, b"", bytes(KEY_SIZE))[:KEY_SIZE]
