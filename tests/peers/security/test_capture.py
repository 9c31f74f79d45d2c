"""What somebody sees who records every datagram of a swarm on loopback UDP."""

import pytest

from ringway.testing import open_swarm
from ringway_overlay.link.transport import aead
from ringway_overlay.world.udp import UdpPort

WORDS = [
    SUBJECT := "marked-subject",
    ATTRIBUTE := "marked_attribute",
    TEXT := "marked-text",
    DATA := "marked-data",
    FILTER := "marked-filter",
    BUCKET := "marked-bucket",
    KEY := "marked-key",
    VALUE := "marked-value",
    NAME := "marked-name",
]


@pytest.fixture
def capture(monkeypatch):
    datagrams, send = [], UdpPort.send

    def record(port, datagram, to):
        datagrams.append(datagram)
        return send(port, datagram, to)

    monkeypatch.setattr(UdpPort, "send", record)
    return datagrams


async def words_seen(capture):
    async with open_swarm(3) as swarm:
        host = swarm.peers[0]
        rights = [f"sub:{SUBJECT}", f"read:{BUCKET}/", f"write:{BUCKET}/"]
        client = await swarm.client(host.invite(rights, name=NAME))
        async with client.subscribe(SUBJECT, f"{ATTRIBUTE} <> '{FILTER}'") as events:
            await host.publish(SUBJECT, {ATTRIBUTE: TEXT}, DATA.encode())
            assert (await events.receive()).data == DATA.encode()
        await client.bucket(BUCKET).put(KEY, VALUE.encode())
        assert (await client.bucket(BUCKET).get(KEY)).value == VALUE.encode()
        assert len(capture) == swarm.sent()[0]
    return [word for word in WORDS if any(word.encode() in datagram for datagram in capture)]


async def test_a_capture_shows_no_subject_attribute_key_value_or_name(capture):
    assert await words_seen(capture) == []


async def test_without_the_cipher_the_same_capture_shows_them_all(capture, monkeypatch):
    def encrypt(key, counter, header, plaintext):
        return plaintext + bytes(aead.TAG_SIZE)

    monkeypatch.setattr(aead, "encrypt", encrypt)
    monkeypatch.setattr(aead, "decrypt", lambda *given: given[-1][: -aead.TAG_SIZE])
    assert await words_seen(capture) == WORDS
