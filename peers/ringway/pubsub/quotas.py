"""What a client is charged, in time and in memory, for a subscription that it has a peer serve."""

from collections.abc import Iterable

from ringway.content import Selector
from ringway.pubsub.protocol import Interest
from ringway_overlay.access import GrantId
from ringway_overlay.limits import MemoryCharge, SharedMemoryQuota, content_weight, reading_cost
from ringway_overlay.world.address import is_numeric

DOWNSTREAM_COST = 2e-6  # seconds, for each step that visits them all

RECIPIENT_WEIGHT = 4 << 10
_SCAN_WEIGHT = 16 << 10  # no memory, but it bounds the searches that one event can cause
_RECIPIENT_COST = 200e-6
_DIAL_COST, _RESOLVING_COST = 0.002, 0.02  # mostly to bound the datagrams that strangers are sent


def search_weight(selector: Selector) -> int:
    return selector.effort.scans * _SCAN_WEIGHT


def recipient_cost(memory_quota: SharedMemoryQuota, tenant: GrantId, interest: Interest) -> float:
    return _RECIPIENT_COST + (
        0 if memory_quota.has(tenant, interest) else reading_cost_of(interest)
    )


def reading_cost_of(interest: Interest) -> float:
    return reading_cost(_length(interest))


def member_rent(tenant: GrantId, interest: Interest, selector: Selector) -> MemoryCharge:
    shared = content_weight(_length(interest)) + search_weight(selector)
    return MemoryCharge(tenant, interest, shared, RECIPIENT_WEIGHT)


def dial_cost(addresses: Iterable[str]) -> float:
    hosts = (address.rpartition(":")[0].strip("[]") for address in addresses)
    return sum(_DIAL_COST if is_numeric(host) else _RESOLVING_COST for host in hosts)


def _length(interest: Interest) -> int:
    return len(interest.pattern) + len(interest.where or "")
