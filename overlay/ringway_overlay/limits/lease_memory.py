"""The memory that each tenant's leases or subscriptions take on this peer. Pure.

Equal content is read into one shared object, so a fleet with one long filter pays for it once.
"""

from collections.abc import Hashable
from dataclasses import dataclass

from ringway_overlay.access import GrantId
from ringway_overlay.limits.quota import Quota

SHARE, TOTAL = 64 << 20, 512 << 20  # bytes for one tenant, and for all tenants

_WEIGHT_PER_BYTE = 256  # of content, once it is parsed and analysed
_SHORT_CONTENT_SIZE = 256  # bytes, past which content costs more to read
_COST_PER_BYTE, _COST_PER_LONG_BYTE = 8e-6, 25e-6  # seconds; many peers read long content


def reading_cost(length: int) -> float:
    """The seconds of work to parse content of this length."""
    return (
        min(length, _SHORT_CONTENT_SIZE) * _COST_PER_BYTE
        + max(0, length - _SHORT_CONTENT_SIZE) * _COST_PER_LONG_BYTE
    )


def content_weight(length: int) -> int:
    """The bytes of memory that content of this length takes once it is parsed."""
    return length * _WEIGHT_PER_BYTE


@dataclass(frozen=True, slots=True)
class MemoryCharge:
    """The memory of one lease or subscription."""

    tenant: GrantId
    content: Hashable
    shared: int  # the weight of the content
    own: int  # the weight that is not shared


class SharedMemoryQuota:
    """A quota of memory that charges a tenant only once for equal content."""

    __slots__ = ("_quota", "_users")

    def __init__(self) -> None:
        self._quota = Quota(SHARE, TOTAL)
        self._users: dict[tuple[GrantId, Hashable], int] = {}

    def has(self, tenant: GrantId, content: Hashable) -> bool:
        return (tenant, content) in self._users

    def fits(self, charge: MemoryCharge) -> bool:
        shared = 0 if self.has(charge.tenant, charge.content) else charge.shared
        return self._quota.allows(charge.tenant, charge.own + shared)

    def add(self, charge: MemoryCharge) -> None:
        key = charge.tenant, charge.content
        users = self._users[key] = self._users.get(key, 0) + 1
        self._quota.add(charge.tenant, charge.own + charge.shared * (users == 1))

    def remove(self, charge: MemoryCharge | None) -> None:
        if charge:
            key = charge.tenant, charge.content
            if users := self._users.pop(key) - 1:
                self._users[key] = users
            self._quota.add(charge.tenant, -charge.own - charge.shared * (users == 0))
