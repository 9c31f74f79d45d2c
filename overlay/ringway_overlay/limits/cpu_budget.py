"""How a service charges a tenant for work that costs more than an ordinary call."""

import trio

from ringway_overlay.access import GrantId
from ringway_overlay.limits.errors import Busy
from ringway_overlay.limits.tenants import OVER_RATE, WORK_BURST, WORK_RATE, TenantAccounts

_MIN_REFILL_WAIT = 0.05  # seconds, so that a waiter does not wake for each sliver of time


class CpuBudgets:
    """Each tenant's processor time. A tenant of None is a host, which has no limit."""

    def __init__(self, accounts: TenantAccounts) -> None:
        self._accounts = accounts
        self._queues: dict[tuple[GrantId, bool], trio.Lock] = {}

    def has_time(self, tenant: GrantId | None) -> bool:
        return not tenant or self._level(tenant) > 0

    def require(self, tenant: GrantId | None) -> None:
        """Raise `Busy` if the tenant has no time left. Call this before anything has changed."""
        if not self.has_time(tenant):
            raise Busy(OVER_RATE)

    def spend(self, tenant: GrantId | None, seconds: float) -> None:
        if tenant:
            self._accounts.account(tenant).work.spend(seconds, trio.current_time())

    def try_to_afford(self, tenant: GrantId | None, seconds: float) -> bool:
        """As `afford`, unless that would wait. Return whether it has spent."""
        if can := (tenant, False) not in self._queues and self.has_time(tenant):
            self.spend(tenant, seconds)
        return can

    async def afford(self, tenant: GrantId | None, seconds: float, *, spare: bool = False) -> None:
        """Wait until the tenant has time left, and spend. This need not be a checkpoint.

        Work that takes only `spare` time leaves half of a burst for the tenant's calls.
        """
        if not tenant:
            return
        floor, queue = spare * WORK_BURST / 2, (tenant, spare)
        if queue in self._queues or self._level(tenant) <= floor:
            turn = self._queues.setdefault(queue, trio.Lock())  # only the first in line polls
            try:
                async with turn:
                    while (level := self._level(tenant)) <= floor:
                        refilling = (floor - level) / WORK_RATE
                        await trio.sleep(_MIN_REFILL_WAIT + refilling)
            finally:
                if not turn.locked() and self._queues.get(queue) is turn:
                    del self._queues[queue]
        self.spend(tenant, seconds)

    def _level(self, tenant: GrantId) -> float:
        return self._accounts.account(tenant).work.level(trio.current_time())
