"""An endpoint's counters."""

from dataclasses import dataclass

from ringway_overlay.errors import Denied, Error, Malformed


@dataclass(slots=True)
class Traffic:
    datagrams_sent: int = 0
    datagrams_received: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    forwarded_sent: int = 0  # of those datagrams, the ones that went round by a host
    forwarded_received: int = 0
    forwarded_for_others: int = 0  # as that host
    moves: int = 0  # of a link, to another address or another host
    handshakes: int = 0
    refused: int = 0  # handshakes and requests that lacked a right
    replayed: int = 0
    malformed: int = 0  # datagrams and messages
    throttled: int = 0  # handshakes, requests and packets that were over a rate or a share


def count_error(traffic: Traffic, error: Error) -> None:
    traffic.malformed += isinstance(error, Malformed)
    traffic.refused += isinstance(error, Denied)
