"""Turning requests into reads and writes of a replica.

The same handlers serve sharded buckets, `everywhere` buckets and clients' offline copies. Those
differ only in their `ReplicaAccess`, which brings the replica up to date and passes writes on.
"""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, Protocol

import trio
from msgspec.structs import replace

from ringway.placement import Redirect
from ringway.store import protocol
from ringway.store.generations import plain_name
from ringway.store.names import BUILT_IN
from ringway.store.protocol import (
    Changes,
    ChangesPage,
    Get,
    Got,
    Peek,
    Put,
    Read,
    RemovedBucket,
    Scan,
    Scanned,
)
from ringway.store.quorum import Seen
from ringway.store.shard import WHOLE, Found, ShardId, Vector, covers, joined
from ringway.store.shard.rows import PageBudget, Rows
from ringway_overlay.errors import Unavailable
from ringway_overlay.rpc import Method
from ringway_overlay.tasks import EndpointClosed
from ringway_overlay.world import DiskFailure

RESET = "start a new session: `peer.reset_session()`, or `ringway kv session reset`"

_MAX_LARGE_READS = 8  # at once, of values that are larger than a page


class Redirected(Unavailable):
    """Carries a `Redirect` to the handler's caller. Nothing was done, so a retry is safe."""

    def __init__(self, answer: Redirect) -> None:
        super().__init__(answer)
        self.answer = answer

    def __str__(self) -> str:
        return self.answer.reason


class ReplicaBehind(Redirected):
    """No host that was asked has all that the caller's session has written or read."""


class ShardLost(Redirected):
    """No copy of the shard is in reach, or too many of its holders have lost their disks."""


class ShardRemoved(Redirected):
    """The shard's bucket is removed, or its removal has begun."""


@contextlib.contextmanager
def redirecting() -> Iterator[None]:
    """Turn `Unavailable` into a redirect, around steps that leave no write behind if they fail."""
    try:
        yield
    except Redirected:
        raise
    except EndpointClosed:
        raise Redirected(Redirect("the host is stopping")) from None
    except Unavailable as error:
        raise Redirected(Redirect(str(error), final=isinstance(error, DiskFailure))) from None


def suggest_any_copy(reason: str, bucket: str) -> str:
    """For a refusal for want of a majority. The import of old events takes no quorums."""
    way = "With read=1 and write=1 (`ringway kv`: --read 1, --write 1), any copy will do"
    return reason if bucket in BUILT_IN else f"{reason}. {way}"


def behind(shard: ShardId) -> ReplicaBehind:
    offline = "Writes made offline arrive once their state folder is used again. "
    return ReplicaBehind(
        Redirect(
            f"no host in reach has all of {shard} that this caller has written or read. "
            f"{offline if shard.number == WHOLE else ''}If those writes are gone for good, {RESET}"
        )
    )


def removed(shard: ShardId) -> ShardRemoved:
    reason = f"the bucket {plain_name(shard.bucket)} was removed"
    return ShardRemoved(
        RemovedBucket(reason, stored_name=shard.bucket, everywhere=shard.number == WHOLE)
    )


def stopped_midway() -> Unavailable:
    return Unavailable("its host stopped, but the write may still take effect")


def quorum_too_large(quorum: int, hosts: int) -> Redirected:
    reason = f"a quorum of {quorum} is more than the {hosts} hosts that there are"
    return Redirected(Redirect(reason, final=True))


class ReplicaAccess(Protocol):
    """How one kind of bucket is read and written: at a quorum, or locally."""

    async def read(
        self, target: protocol.ShardTarget, look: Callable[[Rows], Seen], *, to_write: bool = False
    ) -> tuple[Seen | None, int]:
        """Return what `look` saw, and the epoch of the replica's view, or 0 if it has none.

        The result is None if the shard was never written. The only error is `Redirected`.
        """

    async def write(self, put: Put) -> Vector:
        """After any error but `Redirected`, the write may yet take effect."""


class RequestHandlers:
    """The handlers of get, peek, scan, changes and put."""

    def __init__(self, access_to: Callable[[ShardId], Awaitable[ReplicaAccess]]) -> None:
        self.handlers: dict[Method[Any, Any], Callable[[Any], Awaitable[Any]]] = {
            protocol.GET: self.get,
            protocol.PEEK: self.peek,
            protocol.SCAN: self.scan,
            protocol.CHANGES: self.changes,
            protocol.PUT: self.put,
        }
        self.large_reads = trio.CapacityLimiter(_MAX_LARGE_READS)
        self._access_to = access_to

    async def get(self, request: Get) -> Got:
        """Try within the size of a page first, so that only large values wait for their turn."""
        got = await self._get(request, strict=True)
        due = [each for each in got.found.versions if each.live and each.dot not in request.have]
        if due and all(each.value is None for each in due):
            async with self.large_reads:
                return await self._get(request, strict=False)
        return got

    async def _get(self, request: Get, *, strict: bool) -> Got:
        got, epoch = await self._read(request, strict=strict)
        return replace(got or Got(Found(request.key, ()), {}), epoch=epoch)

    async def peek(self, request: Peek) -> Got:
        got, epoch = await self._read(request, to_write=not request.deleting)
        return replace(got or Got(Found(request.key, ()), {}), epoch=epoch)

    async def scan(self, request: Scan) -> Scanned:
        scanned, epoch = await self._read(request)
        return replace(scanned or Scanned([], {}), epoch=epoch)

    async def changes(self, request: Changes) -> ChangesPage | protocol.Stalled:
        shard = request.target.shard
        access = await self._access_to(shard)
        try:
            changed, epoch = await access.read(request.target, _looking(request))
        except Redirected as redirect:
            if request.since is not None and isinstance(redirect, ReplicaBehind):
                return protocol.Stalled(
                    f"no host in reach has all of {shard} that the watch, or its session, has "
                    "seen. If those writes are gone for good, start anew"
                )
            is_lasting = redirect.answer.final or isinstance(redirect, ShardLost)
            if request.since is not None and is_lasting:
                return protocol.Stalled(redirect.answer.reason)
            raise
        return replace(changed or ChangesPage([], request.since or {}, {}, {}), epoch=epoch)

    async def put(self, request: Put) -> protocol.Done:
        access = await self._access_to(request.target.shard)
        return protocol.Done(await access.write(request))

    async def _read(
        self, request: Read, *, strict: bool = True, to_write: bool = False
    ) -> tuple[Any, int]:
        access = await self._access_to(request.target.shard)
        return await access.read(request.target, _looking(request, strict), to_write=to_write)


def _looking(request: Read, strict: bool = True) -> Callable[[Rows], Any]:
    return lambda rows: look_up(rows, request, PageBudget(strict=strict))


def look_up(rows: Rows, request: Read, budget: PageBudget) -> Any:
    """What one replica's rows say to a read: a `Got`, a `Scanned` or a `ChangesPage`."""
    if isinstance(request, Changes):
        return _changed(rows, request, budget)
    if isinstance(request, Scan):
        return _scanned(rows, request, budget)
    budget.takes_values = isinstance(request, Get)
    found = rows.find(request.key, budget, request.have if isinstance(request, Get) else ())
    return Got(found, joined(found.vector, rows.reaped()))


def _scanned(rows: Rows, request: Scan, budget: PageBudget) -> Scanned:
    budget.takes_values = not request.keys_only
    found = rows.scan(request.prefix, request.after, budget)
    seen = rows.reaped()
    for each in found:
        seen = joined(seen, each.vector)
    live = [each for each in found if each.live]
    return Scanned(live, seen, found[-1].key if budget.spent else None)


def _changed(rows: Rows, request: Changes, budget: PageBudget) -> ChangesPage:
    vector = rows.vector()
    if request.since is None:
        return ChangesPage([], vector, vector, {})
    budget.takes_values = True
    found, position = rows.changed(request.since, request.prefix, budget)
    # A key with a version beyond this page comes with that version.
    found = [each for each in found if covers(position, each.vector)]
    return ChangesPage(found, position, vector, rows.reaped(), more=not covers(position, vector))
