"""An endpoint's counters."""

from dataclasses import dataclass

from ringway_overlay.counters import counter
from ringway_overlay.errors import Denied, Error, Malformed


@dataclass(slots=True)
class Traffic:
    """What has passed through an endpoint since it opened."""

    datagrams_sent: int = counter("Datagrams sent")
    datagrams_received: int = counter("Datagrams received")
    bytes_sent: int = counter("Bytes sent in datagrams")
    bytes_received: int = counter("Bytes received in datagrams")
    forwarded_sent: int = counter("Datagrams sent through a forwarding host")
    forwarded_received: int = counter("Datagrams received through a forwarding host")
    forwarded_for_others: int = counter("Datagrams passed on between other peers")
    moves: int = counter("Times that a link took another path")
    handshakes: int = counter("Handshakes completed")
    refused: int = counter("Handshakes and requests that lacked a right")
    replayed: int = counter("Packets that had been seen before")
    malformed: int = counter("Datagrams and messages that could not be read")
    throttled: int = counter("Handshakes, requests and packets that were over a rate or a share")


def count_error(traffic: Traffic, error: Error) -> None:
    traffic.malformed += isinstance(error, Malformed)
    traffic.refused += isinstance(error, Denied)
