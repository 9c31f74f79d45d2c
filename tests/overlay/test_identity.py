import hashlib

import pytest

from ringway_overlay.errors import BadInput
from ringway_overlay.identity import Id, Identity, is_signed

# Frozen: a key file that was once written must always open.
KEY_FILE_1 = (
    b"ringway-secret-key-1:000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f\n"
)
ITS_ID = "56475aa75463474c0285df5dbf2bcab73da651358839e9b77481b2eab107708c"

ALICE = Identity(bytes(range(32)))


def test_an_id_is_the_hash_of_the_public_key():
    assert bytes(ALICE.id) == hashlib.sha256(ALICE.key).digest()


def test_an_id_prints_as_64_hex_digits():
    assert str(Id(255)) == f"{Id(255)}" == "0" * 62 + "ff"


def test_a_signature_holds_only_for_its_key_and_message():
    signature = ALICE.sign(b"message")
    assert is_signed(ALICE.key, b"message", signature)
    assert not is_signed(ALICE.key, b"massage", signature)
    assert not is_signed(Identity(bytes(32)).key, b"message", signature)
    assert not is_signed(ALICE.key, b"message", signature[:-1])
    assert not is_signed(bytes(32), b"message", bytes(64))


def test_a_version_1_key_file_always_opens():
    assert Identity.from_file(KEY_FILE_1, "key").id.hex() == ITS_ID


def test_a_key_file_survives_an_editor():
    edited = b"\xef\xbb\xbf" + ALICE.to_file().replace(b"\n", b"\r\n\r\n")
    assert Identity.from_file(edited, "key").key == ALICE.key


@pytest.mark.parametrize(
    "content", [b"", b"\xff\xfe", KEY_FILE_1[:-2], KEY_FILE_1 * 2, KEY_FILE_1.replace(b"-1", b"-2")]
)
def test_a_damaged_or_newer_key_file_is_named_but_not_quoted(content):
    with pytest.raises(BadInput, match=r"^root\.key is damaged, or is not a key file") as caught:
        Identity.from_file(content, "root.key")
    assert "0a0b0c" not in str(caught.value)


def test_an_identity_prints_as_its_id_alone():
    assert repr(ALICE) == f"<Identity {ITS_ID[:8]}>"
