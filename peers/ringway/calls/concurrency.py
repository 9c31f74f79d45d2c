"""A service's bound on concurrent calls, shared fairly between tenants.

A slot that comes free goes to the waiting tenant that holds the fewest, so that one with a long
queue cannot keep the others out. Within a tenant, the first to come is served first.
"""

import contextlib
from collections.abc import Iterator

import trio

from ringway_overlay.access import GrantId
from ringway_overlay.limits import Quota


class Permit:
    """A call's claim to a slot. Once `decided` is set, it has been either granted or refused."""

    def __init__(self) -> None:
        self.granted = False
        self.decided = trio.Event()


class ConcurrencyLimiter:
    """A semaphore of `count` slots, with a queue for each tenant."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._held = Quota(count, count)
        self._queues: dict[GrantId | None, dict[Permit, None]] = {}  # the longest unserved is first

    @property
    def taken(self) -> int:
        return self._held.used

    @contextlib.contextmanager
    def permit(self, tenant: GrantId | None) -> Iterator[Permit]:
        """Queue for a slot, and hold it until the end of the block."""
        permit = Permit()
        self._queues.setdefault(tenant, {})[permit] = None
        self._grant()
        try:
            yield permit
        finally:
            if permit.granted:
                self._held.add(tenant, -1)
                self._grant()
            elif not permit.decided.is_set():
                self._leave(tenant, permit)

    def refuse_waiting(self) -> None:
        queues, self._queues = self._queues, {}
        for queue in queues.values():
            for permit in queue:
                permit.decided.set()

    def _grant(self) -> None:
        if self._queues and self.taken < self.count:
            tenant = min(self._queues, key=self._held.held_by)
            queue = self._queues[tenant] = self._queues.pop(tenant)
            self._leave(tenant, permit := next(iter(queue)))
            self._held.add(tenant, 1)
            permit.granted = True
            permit.decided.set()

    def _leave(self, tenant: GrantId | None, permit: Permit) -> None:
        del self._queues[tenant][permit]
        if not self._queues[tenant]:
            del self._queues[tenant]
