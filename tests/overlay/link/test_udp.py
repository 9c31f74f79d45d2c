"""The same endpoints on real sockets, all on loopback."""

import socket
import time
from contextlib import asynccontextmanager

import pytest
import trio

from ringway_overlay.access import CLIENT, HOST, Trust
from ringway_overlay.errors import BadInput, Unavailable
from ringway_overlay.identity import Identity
from ringway_overlay.rpc import open_endpoint
from ringway_overlay.world.real import open_real_world
from tests.overlay.support import CUSTOM_CALL, Peer, delegate, founder


def has_ipv6():
    try:
        with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as udp:
            udp.bind(("::1", 0))
    except OSError:
        return False
    return True


needs_ipv6 = pytest.mark.skipif(not has_ipv6(), reason="this machine has no IPv6 loopback")


@asynccontextmanager
async def open_peer(name, listen=None):
    identity = Identity(name.encode().ljust(32))
    credentials = delegate(founder(), identity, [HOST if listen else CLIENT])
    trust = Trust(credentials, time.time)
    async with open_real_world() as world, open_endpoint(world, trust, listen) as endpoint:
        yield Peer(endpoint, credentials)


@pytest.mark.parametrize(
    "listen", ["127.0.0.1:0", pytest.param("[::1]:0", marks=needs_ipv6), "localhost:0"]
)
async def test_calls_and_streams_cross_real_sockets(listen):
    async with open_peer("host", listen) as host, open_peer("client") as client:
        assert await client.call(host) == "hello"
        await client.upload(host, bytes(range(256)) * 8192)
        assert await host.call(client, "and back") == "and back"


async def test_a_host_is_found_by_the_name_localhost():
    async with open_peer("host", "127.0.0.1:0") as host, open_peer("client") as client:
        assert await client.endpoint.discover(f"localhost:{host.address[1]}") == host.contact


@needs_ipv6
async def test_a_host_on_ipv4_reaches_one_on_ipv6():
    async with open_peer("four", "127.0.0.1:0") as four, open_peer("six", "[::1]:0") as six:
        assert await four.call(six) == "hello"


async def test_a_port_in_use_is_named_and_is_free_again_once_its_peer_closes():
    async with open_peer("first", "127.0.0.1:0") as first:
        [address] = first.contact.addresses
        with pytest.raises(BadInput, match=f"cannot listen on {address}: the port is in use"):
            async with open_peer("second", address):
                pass
    async with open_peer("second", address) as second:
        assert second.address == first.address


async def test_junk_on_a_real_socket_is_counted():
    async with open_peer("host", "127.0.0.1:0") as host, open_peer("client") as client:
        with trio.socket.socket(type=socket.SOCK_DGRAM) as udp:
            await udp.bind(("127.0.0.1", 0))
            for junk in (b"", b"\x05", bytes(9000)):
                await udp.sendto(junk, host.address)
        await client.call(host)
        assert host.traffic.malformed == 3


async def test_a_real_peer_logs_a_bug_in_a_handler_and_carries_on(caplog):
    async with open_peer("host", "127.0.0.1:0") as host, open_peer("client") as client:
        host.rpc.serve(CUSTOM_CALL, lambda *_: 1 / 0)
        with pytest.raises(Unavailable):
            await client.call(host, None, CUSTOM_CALL)
        assert "ZeroDivisionError" in caplog.text
        assert await client.call(host) == "hello"


async def test_a_port_says_whether_the_system_took_a_datagram():
    async with open_real_world() as world:
        port = world.bind(("127.0.0.1", 0), lambda _: None)
        assert port.send(b"small", port.address)
        assert not port.send(bytes(70_000), port.address)
