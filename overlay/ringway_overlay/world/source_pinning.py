"""Answering from the address that was asked, on a socket that listens at all of a machine's.

The system would answer from the address on its own best route, which the asker's NAT or firewall
drops. So a datagram's source remembers where it arrived, and replies leave from there.
"""

import contextlib
import functools
import socket
import sys

from ringway_overlay.world.address import Address

_IP_PKTINFO = 8  # which `socket` names only from Python 3.12
_CONTROL_BUFFER_SIZE = 64

_Control = tuple[int, int, bytes]


class PinnedAddress(tuple[str, int]):
    """A source address that remembers where its datagram arrived. It equals the plain address."""

    control: list[_Control]

    def send(self, udp: socket.socket, datagram: bytes) -> bool:
        """False if it could not, as when the machine no longer has the address that was asked."""
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                udp.sendmsg((datagram,), self.control, 0, self)
                return True
        return False


def enable(udp: socket.socket) -> None:
    """It does nothing but on Linux, whose form of the control messages is the one read here."""
    if sys.platform == "linux":
        if udp.family == socket.AF_INET6:
            udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, True)
        else:
            udp.setsockopt(socket.IPPROTO_IP, _IP_PKTINFO, True)


def receive(udp: socket.socket, size: int) -> tuple[bytes, Address]:
    if sys.platform == "linux":
        datagram, control, _, source = udp.recvmsg(size, _CONTROL_BUFFER_SIZE)
        return datagram, _pin(source, *control[0]) if control else source[:2]
    datagram, source = udp.recvfrom(size)
    return datagram, source[:2]


@functools.lru_cache(maxsize=4096)
def _pin(source: tuple[str, int], level: int, kind: int, arrival: bytes) -> PinnedAddress:
    """The interface's number is cleared, which leaves the choice of that to the routes."""
    any_interface = bytes(4)
    is_ipv6 = level == socket.IPPROTO_IPV6
    departure = arrival[:16] + any_interface if is_ipv6 else any_interface + arrival[4:]
    pinned = PinnedAddress(source[:2])
    pinned.control = [(level, kind, departure)]
    return pinned
