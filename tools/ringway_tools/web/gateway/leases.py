"""Locks that the gateway's peer holds for HTTP clients, each for as long as its client renews it.

An open connection would be a poor sign of life: when a client's machine vanishes, TCP takes many
minutes to notice. So the client renews, and each reply says for how long the lock is certainly its
own. That time is within both the lease and the peer's own claim, so it holds even if the gateway
dies at once. The gateway never gives a lock up sooner, unless the client asks it to.
"""

import logging
import secrets
from dataclasses import dataclass, field

import trio
from starlette.exceptions import HTTPException

from ringway import Lock, LockLost
from ringway_overlay.tasks import Signal

MAX_LEASES = 1024  # that are held or waited for
MAX_TTL = 60.0  # it bounds how long a dead client blocks others, and how long stopping takes

_ID_SIZE = 16  # random bytes
_CLIENT_SHARE = 0.95  # of a ttl. The rest allows for clocks that run at different rates

_log = logging.getLogger("ringway.web.leases")


@dataclass(eq=False)
class HttpLease:
    lock: Lock
    ttl: float
    id: str = field(default_factory=lambda: secrets.token_hex(_ID_SIZE))
    expiry: trio.CancelScope = field(default_factory=trio.CancelScope)
    released: trio.Event = field(default_factory=trio.Event)

    @property
    def valid_for(self) -> float:
        left = self.expiry.deadline - trio.current_time()
        return max(0.0, min(_CLIENT_SHARE * left, self.lock.valid_for))


class HttpLeases:
    """All of a server's leases. Each has a task, which is inside its lock's `async with` block."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self.held: dict[str, HttpLease] = {}
        self._nursery = nursery
        self._tasks = 0
        self._task_ended = Signal()
        self._is_ending = False

    async def acquire(self, lock: Lock, ttl: float) -> HttpLease:
        await self._nursery.start(self._hold, lease := HttpLease(lock, ttl))
        return lease

    def find(self, lease_id: str) -> HttpLease:
        lease = self.held.get(lease_id)
        if not (lease and lease.lock.held) or lease.expiry.cancel_called:
            raise LockLost(
                "this gateway has no such lease: it has expired, was lost or released, or is "
                "another gateway's"
            )
        return lease

    def renew(self, lease_id: str) -> HttpLease:
        lease = self.find(lease_id)
        if self._is_ending:
            raise LockLost(f"the server is stopping: stop using {lease.lock.name}, and release it")
        lease.expiry.deadline = trio.current_time() + lease.ttl
        return lease

    async def release(self, lease_id: str) -> None:
        (lease := self.find(lease_id)).expiry.cancel()
        await lease.released.wait()

    async def end(self) -> None:
        """Renew no more, and wait out the leases, since a peer that closes releases its locks."""
        self._is_ending = True
        if self.held:
            left = max(each.expiry.deadline for each in self.held.values()) - trio.current_time()
            _log.warning("waiting up to %.1f s for HTTP clients to release their locks", left)
        while self._tasks:
            await self._task_ended.wait()

    async def _hold(self, lease: HttpLease, task_status: trio.TaskStatus[None]) -> None:
        """The request can cancel the wait for the lock. After that, only the lease's end counts."""
        if self._tasks >= MAX_LEASES:
            raise HTTPException(429, f"the server holds or waits for at most {MAX_LEASES:,} locks")
        self._tasks += 1
        try:
            with trio.CancelScope() as granted:
                async with lease.lock:
                    await trio.lowlevel.checkpoint_if_cancelled()
                    granted.shield, self.held[lease.id] = True, lease
                    lease.expiry.deadline = trio.current_time() + lease.ttl
                    task_status.started()
                    with lease.expiry:
                        await trio.sleep_forever()
        except LockLost:
            if lease.id not in self.held:  # or else the client learns of it at its next request
                raise
        finally:
            self.held.pop(lease.id, None)
            lease.released.set()
            self._tasks -= 1
            self._task_ended.notify()
