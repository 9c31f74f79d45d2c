"""What a client's tenant is charged, in CPU time and in memory, at publishers and relays.

Hosts are trusted, and are charged nothing.
"""

from collections import Counter
from collections.abc import Iterable

from ringway.content import Effort, Selector
from ringway.directory import LeaseKey
from ringway.pubsub.protocol import Interest
from ringway_overlay import limits
from ringway_overlay.access import GrantId
from ringway_overlay.errors import TooLarge
from ringway_overlay.limits import Busy, CpuBudgets, MemoryCharge, Quota, SharedMemoryQuota
from ringway_overlay.world.address import is_numeric

DOWNSTREAM_COST = 2e-6  # seconds for each downstream, in any step that visits them all
RECIPIENT_WEIGHT = 4 << 10  # bytes that a recipient takes, besides its selector

_SCAN_WEIGHT = 16 << 10  # is not real memory, but bounds the searches that one event can cause
_RECIPIENT_COST = 200e-6  # seconds to add a recipient
_DIAL_COST, _RESOLVING_COST = 0.002, 0.02  # seconds; these bound the datagrams sent to strangers
_FREE_TIME = 200e-6  # seconds not charged for each event or batch: what a healthy tree takes
_MAX_EVENT_TIME = 0.25  # seconds of searching, past which a relay refuses an event


def search_weight(selector: Selector) -> int:
    return selector.effort.scans * _SCAN_WEIGHT


def recipient_cost(quota: SharedMemoryQuota, tenant: GrantId, interest: Interest) -> float:
    return _RECIPIENT_COST + (0 if quota.has(tenant, interest) else reading_cost_of(interest))


def reading_cost_of(interest: Interest) -> float:
    return limits.reading_cost(_length(interest))


def recipient_charge(tenant: GrantId, interest: Interest, selector: Selector) -> MemoryCharge:
    shared = limits.content_weight(_length(interest)) + search_weight(selector)
    return MemoryCharge(tenant, interest, shared, RECIPIENT_WEIGHT)


def dial_cost(addresses: Iterable[str]) -> float:
    hosts = (address.rpartition(":")[0].strip("[]") for address in addresses)
    return sum(_DIAL_COST if is_numeric(host) else _RESOLVING_COST for host in hosts)


def _length(interest: Interest) -> int:
    return len(interest.pattern) + len(interest.where or "")


class RelayQuota:
    """Charges one relay's work to the tenant of the client that publishes.

    A relay that the tenant cannot pay for fails. No event is lost by that, because the sender then
    uses another relay or sends directly.
    """

    def __init__(
        self, budgets: CpuBudgets, memory_quota: SharedMemoryQuota, pending: Quota, tenant: GrantId
    ) -> None:
        self._budgets = budgets
        self._memory_quota = memory_quota
        self._tenant = tenant
        self._pending = pending
        self._held = 0
        self._recipients: dict[LeaseKey, MemoryCharge] = {}
        self._searchers: Counter[Selector] = Counter()
        self._scans = 0

    async def admit(self, key: LeaseKey, interest: Interest) -> None:
        await self.pay(recipient_cost(self._memory_quota, self._tenant, interest))
        charge = recipient_charge(self._tenant, interest, selector := interest.selector())
        if not self._memory_quota.fits(charge):
            raise Busy("this ticket's publishers have their whole share of a relay's subscriptions")
        self._memory_quota.add(charge)
        self._recipients[key] = charge
        self._count_searches(selector, 1)

    def dismiss(self, key: LeaseKey, selector: Selector) -> None:
        if charge := self._recipients.pop(key, None):
            self._memory_quota.remove(charge)
            self._count_searches(selector, -1)

    def check_event(self, text: int) -> None:
        if self._scans and Effort(0, self._scans).seconds(text) > _MAX_EVENT_TIME:
            raise TooLarge("this event's attributes are too long to search for so many filters")

    def cost_of_event(self, text: int, steps: int, copies: int) -> float:
        return Effort(steps, self._scans).seconds(text) + copies * DOWNSTREAM_COST - _FREE_TIME

    def cost_of_batch(self, downstreams: int) -> float:
        return downstreams * DOWNSTREAM_COST - _FREE_TIME

    async def pay(self, seconds: float) -> None:
        """Use only spare time, since the cause may be the subscriptions of other tenants."""
        if seconds > 0:
            await self._budgets.afford(self._tenant, seconds, spare=True)

    def hold(self, pending: int) -> None:
        """Set the weight of the relay's unacknowledged events, or raise if that is too much."""
        more, self._held = pending - self._held, pending
        fits = more <= 0 or self._pending.allows(self._tenant, more)
        self._pending.add(self._tenant, more)
        if not fits:
            raise Busy("this ticket's publishers have their whole share of a relay's memory")

    def close(self) -> None:
        self.hold(0)
        while self._recipients:
            self._memory_quota.remove(self._recipients.popitem()[1])

    def _count_searches(self, selector: Selector, change: int) -> None:
        """Equal filters are evaluated once, so their scans count once."""
        if scans := selector.effort.scans:
            before = selector in self._searchers
            self._searchers[selector] += change
            if not self._searchers[selector]:
                del self._searchers[selector]
            self._scans += scans * ((selector in self._searchers) - before)
