"""Checking the promises of locks and semaphores, from what their holders saw and nothing else.

overlap        more holders saw `held` at one moment than the lock allows
reused_fence   two grants of one lock had the same fence
fence_order    a grant had a lower fence than one that certainly came before it
"""

import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

import trio

from ringway.testing.deliveries import Fault


class HeldLock(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def fence(self) -> int: ...
    @property
    def held(self) -> bool: ...


L = TypeVar("L", bound=HeldLock)


@dataclass(eq=False)
class _RecordedGrant:
    lock: HeldLock
    limit: int
    shared: bool
    time: float = field(default_factory=trio.current_time)

    @property
    def is_exclusive(self) -> bool:
        return self.limit == 1 and not self.shared

    def __str__(self) -> str:
        return f"fence {self.lock.fence} (granted at {self.time:.3f} s)"


@dataclass
class _LockHistory:
    open: list[_RecordedGrant] = field(default_factory=list)  # whose blocks are running
    by_fence: dict[int, _RecordedGrant] = field(default_factory=dict)
    highest: _RecordedGrant | None = None
    highest_exclusive: _RecordedGrant | None = None


class Exclusion:
    """Take locks through `holding`, and ask for its `faults`. Locks of one name are one lock."""

    def __init__(self) -> None:
        self.grants = 0
        self._locks: dict[str, _LockHistory] = defaultdict(_LockHistory)
        self._faults: list[Fault] = []
        self._overlaps: set[tuple[_RecordedGrant, ...]] = set()

    @contextlib.asynccontextmanager
    async def holding(
        self,
        acquiring: contextlib.AbstractAsyncContextManager[L],
        *,
        limit: int = 1,
        shared: bool = False,
    ) -> AsyncIterator[L]:
        """Enter a block such as `peer.lock(name)`. A semaphore's size is its `limit`."""
        before = {name: history.highest for name, history in self._locks.items()}
        async with acquiring as lock:
            history = self._locks[lock.name]
            self._granted(
                history, grant := _RecordedGrant(lock, limit, shared), before.get(lock.name)
            )
            history.open.append(grant)
            self.look()
            try:
                yield lock
            finally:
                self.look()
                history.open.remove(grant)

    def look(self) -> None:
        """Read `held` of all holders at this moment, as is done when any block starts or ends."""
        for name, history in self._locks.items():
            holders = tuple(grant for grant in history.open if grant.lock.held)
            is_over = any(not each.shared and len(holders) > each.limit for each in holders)
            if is_over and holders not in self._overlaps:
                self._overlaps.add(holders)
                who = ", ".join(map(str, holders))
                self._fault("overlap", name, f"was held at {trio.current_time():.3f} s by {who}")

    def faults(self) -> list[Fault]:
        return list(self._faults)

    def _granted(
        self, history: _LockHistory, grant: _RecordedGrant, before_asking: _RecordedGrant | None
    ) -> None:
        self.grants += 1
        name, fence = grant.lock.name, grant.lock.fence
        if (first := history.by_fence.setdefault(fence, grant)) is not grant:
            self._fault("reused_fence", name, f"gave {first}, and then {grant}")
        # News of grants can arrive out of order. But a grant that is still held came after every
        # earlier arrival that it cannot share the lock with.
        earlier = [before_asking]
        if grant.lock.held:
            earlier.append(history.highest if grant.is_exclusive else history.highest_exclusive)
        if higher := [each for each in earlier if each and each.lock.fence > fence]:
            self._fault("fence_order", name, f"gave {grant} after {higher[0]}")
        history.highest = _higher(history.highest, grant)
        if grant.is_exclusive:
            history.highest_exclusive = _higher(history.highest_exclusive, grant)

    def _fault(self, kind: str, name: str, detail: str) -> None:
        self._faults.append(Fault(kind, f"the lock {name!r} {detail}"))


def _higher(one: _RecordedGrant | None, other: _RecordedGrant) -> _RecordedGrant:
    return one if one and one.lock.fence > other.lock.fence else other
