"""What relaying for a client takes from its tenant's shares. A host's relays pay nothing.

A relay that cannot be paid for fails, which loses no event: its sender finds another way.
"""

from collections import Counter

from ringway.content import Effort, Selector
from ringway.directory import LeaseKey
from ringway.pubsub import quotas
from ringway.pubsub.fanout.downstream import Sender
from ringway.pubsub.protocol import Interest
from ringway_overlay.access import GrantId
from ringway_overlay.errors import TooLarge
from ringway_overlay.limits import Busy, MemoryCharge, Quota

_FREE_TIME = 200e-6  # seconds for an event or a batch: what a tree in good health takes
_MAX_EVENT_TIME = 0.25


class RelayQuota:
    def __init__(self, sender: Sender, tenant: GrantId, pending: Quota) -> None:
        self._budgets = sender.rpc.budgets
        self._memory_quota = sender.memory_quota
        self._tenant = tenant
        self._pending = pending
        self._held = 0
        self._recipients: dict[LeaseKey, MemoryCharge] = {}
        self._searchers: Counter[Selector] = Counter()
        self._scans = 0

    async def admit(self, key: LeaseKey, interest: Interest) -> None:
        cost = quotas.recipient_cost(self._memory_quota, self._tenant, interest)
        await self.pay(cost)
        charge = quotas.member_rent(self._tenant, interest, selector := interest.selector())
        if not self._memory_quota.fits(charge):
            raise Busy("this ticket's publishers have their whole share of a relay's members")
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
        return (
            Effort(steps, self._scans).seconds(text) + copies * quotas.DOWNSTREAM_COST - _FREE_TIME
        )

    def cost_of_batch(self, outlets: int) -> float:
        return outlets * quotas.DOWNSTREAM_COST - _FREE_TIME

    async def pay(self, seconds: float) -> None:
        """Other tenants' subscriptions may be the cause, so the publisher's calls come first."""
        if seconds > 0:
            await self._budgets.afford(self._tenant, seconds, spare=True)

    def hold(self, pending: int) -> None:
        """Count the bytes of the events that are not acknowledged."""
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
        """Equal filters are evaluated once."""
        if scans := selector.effort.scans:
            before = selector in self._searchers
            self._searchers[selector] += change
            if not self._searchers[selector]:
                del self._searchers[selector]
            self._scans += scans * ((selector in self._searchers) - before)
