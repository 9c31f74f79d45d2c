"""Real UDP, on plain non-blocking sockets that are drained at each wake-up."""

import contextlib
import errno
import ipaddress
import socket
from collections.abc import Iterable

import trio

from ringway_overlay.errors import BadInput
from ringway_overlay.world import socket_options, source_pinning
from ringway_overlay.world.address import Address, format_address, is_loopback, is_wildcard
from ringway_overlay.world.forking import close_on_fork
from ringway_overlay.world.interfaces import Receiver

_MAX_BATCH = 64  # datagrams that are read before other tasks get a turn
_MAX_DATAGRAM = 65_535
_DEFAULT_ROUTE_PROBES = ("203.0.113.1", 0), ("2001:db8::1", 0)  # addresses in no network


class UdpPort:
    """The listening socket, and others opened on first use for destinations that it cannot reach.

    So a peer that only ever talks to loopback addresses is never bound beyond loopback.
    """

    def __init__(self, listen: Address | None, receiver: Receiver, nursery: trio.Nursery) -> None:
        self._receiver = receiver
        self._nursery = nursery
        self._sockets: dict[tuple[bool, bool], socket.socket] = {}  # by (IPv6, loopback)
        self.refusals: dict[tuple[bool, bool], str] = {}  # of each socket's last datagram, if any
        self._closed = False
        self.address = self._listen_at(listen) if listen else ("", 0)

    def addresses(self, toward: Iterable[Address] = ()) -> list[Address]:
        if self.address[0] and not is_wildcard(self.address[0]):
            return [self.address]
        found = []
        for host, _ in [*toward, *_DEFAULT_ROUTE_PROBES]:
            udp = self._sockets.get((":" in host, False))
            if udp and (ip := _source_toward(udp.family, host)) and not is_loopback(ip):
                found.append((ip, udp.getsockname()[1]))
        return list(dict.fromkeys(found))

    def send(self, datagram: bytes, to: Address) -> bool:
        if self._closed:
            return False
        ipv6, loopback = reach = ":" in to[0], is_loopback(to[0])
        try:
            if reach not in self._sockets:
                local = ("::1" if loopback else "::", "127.0.0.1" if loopback else "0.0.0.0")
                self._sockets[reach] = self._open((local[not ipv6], 0))
            if not (
                type(to) is source_pinning.PinnedAddress and to.send(self._sockets[reach], datagram)
            ):
                self._sockets[reach].sendto(datagram, to)
        except (OSError, TypeError) as error:  # the latter for an IPv6 zone that cannot be encoded
            cause = error.strerror if isinstance(error, OSError) else error
            self.refusals[reach] = f"cannot send to {format_address(to)}: {cause}"
            return False
        if self.refusals:
            self.refusals.pop(reach, None)
        return True

    def close(self) -> None:
        self._closed = True
        for udp in self._sockets.values():
            if udp.fileno() >= 0:
                trio.lowlevel.notify_closing(udp)
                udp.close()

    def _listen_at(self, address: Address) -> Address:
        host = address[0]
        try:
            udp = self._open(address, pins=is_wildcard(host))
            port: int = udp.getsockname()[1]
            self._sockets[":" in host, True] = udp
            if not is_loopback(host):
                self._sockets[":" in host, False] = udp
            if host == "::":  # by custom, this means both families
                ipv4 = self._open(("0.0.0.0", port), pins=True)
                self._sockets[False, True] = self._sockets[False, False] = ipv4
        except OSError as error:
            self.close()
            cause = {
                errno.EADDRINUSE: "the port is in use",
                errno.EADDRNOTAVAIL: "this machine has no such address",
            }.get(error.errno or 0, error.strerror)
            raise BadInput(f"cannot listen on {format_address(address)}: {cause}") from None
        return host, port

    def _open(self, address: Address, *, pins: bool = False) -> socket.socket:
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        udp = socket.socket(family, socket.SOCK_DGRAM)
        close_on_fork(udp)
        try:
            socket_options.configure(udp)
            if pins:
                source_pinning.enable(udp)
            udp.bind(address)
        except OSError:
            udp.close()
            raise
        self._nursery.start_soon(self._read, udp, pins)
        return udp

    async def _read(self, udp: socket.socket, pins: bool) -> None:
        with contextlib.suppress(trio.ClosedResourceError):
            while not self._closed:
                await trio.lowlevel.wait_readable(udp)
                self._receiver(_drain(udp, pins))


def _drain(udp: socket.socket, pins: bool) -> list[tuple[bytes, Address]]:
    batch: list[tuple[bytes, Address]] = []
    try:
        while len(batch) < _MAX_BATCH:
            if pins:
                batch.append(source_pinning.receive(udp, _MAX_DATAGRAM))
            else:
                datagram, source = udp.recvfrom(_MAX_DATAGRAM)
                batch.append((datagram, source[:2]))
    except OSError:
        # Nothing more has come, or Windows reports that an earlier datagram found its port closed.
        # The socket is sound either way, and is readable again if more is waiting.
        pass
    return batch


def _source_toward(family: socket.AddressFamily, host: str) -> str | None:
    """None if there is no route. Connecting a UDP socket sends nothing."""
    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as udp:
        udp.connect((host, 9))
        ip: str = udp.getsockname()[0]
        return None if ipaddress.ip_address(ip).is_link_local else ip
    return None
