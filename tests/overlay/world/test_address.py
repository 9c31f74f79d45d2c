import pytest

from ringway_overlay.errors import BadInput
from ringway_overlay.world import format_address, parse_address
from ringway_overlay.world.address import is_loopback, is_wildcard


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("10.0.0.5:80", ("10.0.0.5", 80)),
        ("10.0.0.5", ("10.0.0.5", 7400)),
        ("[::1]:0", ("::1", 0)),
        ("[0:0::1]", ("::1", 7400)),
        ("::1", ("::1", 7400)),
        ("example.org:65535", ("example.org", 65_535)),
    ],
)
def test_an_address_is_read_as_people_write_it(text, address):
    assert parse_address(text) == address
    assert parse_address(format_address(address)) == address


@pytest.mark.parametrize(
    "text", ["", ":80", "a:", "a:65536", "a:-1", "a b", "a\n", "[a]:80", "[::1", "udp://a:80"]
)
def test_a_bad_address_is_refused_with_examples(text):
    with pytest.raises(BadInput, match="is not an address like"):
        parse_address(text)


def test_loopback_and_wildcard_addresses_are_told_from_others():
    hosts = ["127.0.0.2", "::1", "localhost", "0.0.0.0", "::", "10.0.0.5", "localhost.example"]
    assert list(filter(is_loopback, hosts)) == hosts[:3]
    assert list(filter(is_wildcard, hosts)) == hosts[3:5]
