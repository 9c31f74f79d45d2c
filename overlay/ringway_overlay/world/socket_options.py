"""The options of a UDP socket, whose numbers and limits differ from one system to the next."""

import contextlib
import errno
import socket
import sys

# Buffer sizes to ask for, from 4 MiB down to 128 KiB. Linux grants what it allows of the first,
# while the BSDs refuse any size above their limit.
_BUFFER_SIZES = [1 << power for power in range(22, 16, -1)]

# A probe that is too large for its path must vanish, not be fragmented. For each system: the option
# for IPv4, the option for IPv6, and the value of both. `socket` names few of these.
_NEVER_FRAGMENT = {
    "linux": (10, 23, 3),  # IP_MTU_DISCOVER, IPV6_MTU_DISCOVER, IP_PMTUDISC_PROBE
    "darwin": (28, 62, 1),  # IP_DONTFRAG, IPV6_DONTFRAG
    "freebsd": (67, 62, 1),  # IP_DONTFRAG, IPV6_DONTFRAG
    "win32": (14, 14, 1),  # IP_DONTFRAGMENT, IPV6_DONTFRAG
}


def configure(udp: socket.socket) -> None:
    udp.setblocking(False)
    _enlarge(udp, socket.SO_RCVBUF)
    _enlarge(udp, socket.SO_SNDBUF)
    if udp.family == socket.AF_INET6:
        udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, True)
    if sys.platform == "win32":  # where another program could otherwise bind the same port
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, True)
    _forbid_fragments(udp)


def _enlarge(udp: socket.socket, buffer: int) -> None:
    """If every size is refused, the system's default stays."""
    for size in _BUFFER_SIZES:
        try:
            return udp.setsockopt(socket.SOL_SOCKET, buffer, size)
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
    return None


def _forbid_fragments(udp: socket.socket) -> None:
    for system, (ipv4, ipv6, value) in _NEVER_FRAGMENT.items():
        if sys.platform.startswith(system):
            # An older system lacks the option. Its links still work, with fragments.
            with contextlib.suppress(OSError):
                if udp.family == socket.AF_INET6:
                    udp.setsockopt(socket.IPPROTO_IPV6, ipv6, value)
                else:
                    udp.setsockopt(socket.IPPROTO_IP, ipv4, value)
