"""Sockets and files against mocks of what FreeBSD, macOS and Windows do."""

import errno
import fcntl
import os
import socket
import stat
import sys

import pytest
import trio

from ringway import Unavailable
from ringway.testing import open_swarm
from ringway_overlay.routing import client
from ringway_overlay.world import disk
from ringway_overlay.world.disk import write_private
from ringway_overlay.world.real import open_real_world
from tests.overlay.link.test_udp import needs_ipv6, open_peer

BUFFERS = [(socket.SOL_SOCKET, socket.SO_RCVBUF), (socket.SOL_SOCKET, socket.SO_SNDBUF)]
F_FULLFSYNC, SO_EXCLUSIVEADDRUSE = 51, -5


def refusal(number):
    return OSError(number, os.strerror(number))


class Kernel:
    """It records socket options, since their numbers mean other things to Linux."""

    def __init__(self, monkeypatch):
        self.options = {}
        self.largest_buffer = 1 << 30
        self.lacks = set()
        kernel = self

        class Socket(socket.socket):
            def setsockopt(self, level, option, value):
                if (level, option) in BUFFERS and value > kernel.largest_buffer:
                    raise refusal(errno.ENOBUFS)
                if (level, option) in kernel.lacks:
                    raise refusal(errno.ENOPROTOOPT)
                kernel.options[level, option] = value

        self.socket = Socket
        monkeypatch.setattr(socket, "socket", Socket)
        monkeypatch.setattr(socket, "SO_EXCLUSIVEADDRUSE", SO_EXCLUSIVEADDRUSE, raising=False)


@pytest.fixture
async def kernel(monkeypatch):
    return Kernel(monkeypatch)


async def carry(datagrams, host="127.0.0.1"):
    """Send from one port to another, and return once as many have arrived."""
    door, arrivals = trio.open_memory_channel(len(datagrams))

    def receive(batch):
        for datagram, _ in batch:
            door.send_nowait(datagram)

    async with open_real_world() as world:
        listener, sender = world.bind((host, 0), receive), world.bind(None, receive)
        assert all(sender.send(each, listener.address) for each in datagrams)
        with trio.fail_after(30):
            return [await arrivals.receive() for _ in datagrams]


@pytest.mark.parametrize(("limit", "granted"), [(1_864_135, 1 << 20), (1000, None)])
async def test_a_system_that_refuses_large_buffers_is_asked_for_less(kernel, limit, granted):
    kernel.largest_buffer = limit
    async with open_swarm(1) as swarm:
        assert (await swarm.client()).id
    assert [kernel.options.get(each) for each in BUFFERS] == [granted, granted]


@pytest.mark.parametrize(
    ("system", "host", "option", "value"),
    [
        ("linux", "127.0.0.1", (socket.IPPROTO_IP, 10), 3),
        ("darwin", "127.0.0.1", (socket.IPPROTO_IP, 28), 1),
        ("freebsd14", "127.0.0.1", (socket.IPPROTO_IP, 67), 1),
        ("win32", "127.0.0.1", (socket.IPPROTO_IP, 14), 1),
        pytest.param("darwin", "::1", (socket.IPPROTO_IPV6, 62), 1, marks=needs_ipv6),
        pytest.param("win32", "::1", (socket.IPPROTO_IPV6, 14), 1, marks=needs_ipv6),
    ],
)
async def test_each_system_is_told_not_to_fragment(
    kernel, monkeypatch, system, host, option, value
):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        assert await carry([b"probe"], host) == [b"probe"]
    assert kernel.options[option] == value
    assert ((socket.SOL_SOCKET, SO_EXCLUSIVEADDRUSE) in kernel.options) == (system == "win32")


async def test_a_system_without_that_option_still_carries_datagrams(kernel, monkeypatch):
    kernel.lacks.add((socket.IPPROTO_IP, 28))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        assert await carry([b"hello"]) == [b"hello"]


async def test_a_report_of_a_closed_port_costs_no_datagram(kernel):
    receive, resets = kernel.socket.recvfrom, [True, False, True, True]

    def recvfrom(udp, size):
        if resets and resets.pop():
            raise ConnectionResetError(10054, "WSAECONNRESET")
        return receive(udp, size)

    kernel.socket.recvfrom = recvfrom
    assert await carry([b"1", b"2", b"3"]) == [b"1", b"2", b"3"]
    assert not resets


@pytest.mark.parametrize("call", ["bind", "sendto"])
async def test_a_client_says_why_the_system_will_not_send_for_it(kernel, monkeypatch, call):
    def refuse(*_):
        raise refusal(errno.ENOBUFS)

    monkeypatch.setattr(client, "ATTACH_TIMEOUT", 0.1)
    async with open_peer("host", "127.0.0.1:0") as host, open_peer("client") as peer:
        address = host.endpoint.contact.addresses[0]
        setattr(kernel.socket, call, refuse)
        with pytest.raises(Unavailable, match=f"cannot send to {address}: No buffer space"):
            async with client.open_client_router(peer.endpoint, [address]):
                pass
        delattr(kernel.socket, call)
        await peer.endpoint.discover(address)
        assert peer.endpoint.world.send_errors() == []


@pytest.fixture
def syncs(monkeypatch):
    """The syncs that a mock of macOS is asked for. `F_FULLFSYNC` fails with `syncs.error`."""

    class Syncs(list):
        error = None

        def note(self, how, descriptor):
            if how == F_FULLFSYNC and self.error:
                raise refusal(self.error)
            self.append((how, "folder" if stat.S_ISDIR(os.fstat(descriptor).st_mode) else "file"))

    syncs = Syncs()
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda descriptor, how: syncs.note(how, descriptor))
    monkeypatch.setattr(os, "fsync", lambda descriptor: syncs.note("fsync", descriptor))
    return syncs


@pytest.mark.parametrize(("error", "how"), [(None, F_FULLFSYNC), (errno.ENOTSUP, "fsync")])
def test_macos_flushes_the_drive_wherever_it_can(tmp_path, syncs, error, how):
    syncs.error = error
    write_private(tmp_path / "key", b"secret")
    assert syncs == [(how, "file"), (how, "folder")]


def test_a_drive_that_fails_to_flush_fails_the_write(tmp_path, syncs):
    syncs.error = errno.EIO
    with pytest.raises(OSError, match="Input/output"):
        write_private(tmp_path / "key", b"secret")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("refusals", "content"), [(3, b"new"), (1000, b"old")])
def test_windows_replaces_a_file_once_its_reader_has_closed_it(
    tmp_path, monkeypatch, refusals, content
):
    replace, busy = os.replace, [PermissionError(errno.EACCES, "in use")] * refusals

    def replace_unless_open(draft, path):
        if busy:
            raise busy.pop()
        replace(draft, path)

    write_private(path := tmp_path / "ticket", b"old")
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(os, "replace", replace_unless_open)
    monkeypatch.setattr(disk, "_REPLACE_PAUSE", 0)
    if content == b"old":
        with pytest.raises(PermissionError):
            write_private(path, b"new")
    else:
        write_private(path, b"new")
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (content, [path])
