"""The statistics of a peer's links, and the method by which an inspector reads all of a host's."""

import dataclasses
from types import NoneType

from ringway_overlay.access import INSPECT
from ringway_overlay.counters import gauge
from ringway_overlay.link import Traffic
from ringway_overlay.rpc import Endpoint, Method

STATISTICS = Method("statistics", NoneType, dict[str, int], right=INSPECT, idempotent=True)


@dataclasses.dataclass
class LinkStatistics(Traffic):
    links_direct: int = gauge("Links that go straight to their peer")
    links_forwarded: int = gauge("Links that go round by a host")


def link_statistics(endpoint: Endpoint) -> LinkStatistics:
    return LinkStatistics(
        **dataclasses.asdict(endpoint.traffic),
        links_direct=endpoint.count_links(forwarded=False),
        links_forwarded=endpoint.count_links(forwarded=True),
    )
