"""Using consistent buckets on a test's behalf, and keeping the history of it."""

import builtins
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ringway.table.errors import Changed, LockLost
from ringway.testing.deliveries import Fault
from ringway.testing.linearizability.calls import BucketCall, FencingToken, KeyVersion
from ringway.testing.linearizability.exclusion import HeldLock
from ringway.testing.linearizability.model import BucketModel
from ringway.testing.linearizability.search import DEFAULT_BUDGET, Operation, check_linearizable
from ringway.testing.linearizability.watches import RecordedWatch
from ringway.testing.timeline import now
from ringway_overlay.errors import BadInput, Denied, OutcomeUnknown, Unavailable

T = TypeVar("T")


@dataclass
class _BucketHistory:
    operations: dict[int, Operation] = field(default_factory=dict)  # by the steps of their calls
    watches: list[RecordedWatch] = field(default_factory=list)

    def faults(self, budget: int) -> list[Fault]:
        operations = list(self.operations.values())
        faults, sound = [], []
        for watch in self.watches:
            if found := watch.faults(operations):
                faults += found
            else:
                sound.append(watch)
        operations += [sighting for watch in sound for sighting in watch.sightings]
        model = BucketModel(operations, sound)
        return faults + check_linearizable(model, operations, budget=budget)


class Linearizability:
    """Makes calls on consistent buckets for a test, and checks what they returned.

    Each method behaves as the bucket's does, errors included. A bucket must start empty, hold
    bytes, and be written only through this. Buckets of the same name are the same bucket.
    """

    def __init__(self) -> None:
        self._buckets: dict[str, _BucketHistory] = defaultdict(_BucketHistory)

    @property
    def operations(self) -> builtins.list[Operation]:
        """The calls so far, but for those that failed with no effect and showed nothing."""
        return [each for history in self._buckets.values() for each in history.operations.values()]

    async def get(self, bucket: Any, key: str, *, holding: HeldLock | None = None) -> Any:
        call = BucketCall("get", key, token=_token(holding))
        return await self._record(
            bucket,
            call,
            lambda: bucket.get(key, holding=holding),
            holding,
            lambda entry: _versions([] if entry is None else [entry]),
        )

    async def list(self, bucket: Any, prefix: str = "") -> builtins.list[Any]:
        call = BucketCall("list", prefix)
        entries: builtins.list[Any] = await self._record(
            bucket, call, lambda: bucket.list(prefix), None, _versions
        )
        return entries

    async def put(
        self,
        bucket: Any,
        key: str,
        value: bytes,
        *,
        if_revision: int | None = None,
        holding: HeldLock | None = None,
    ) -> int:
        conditions = {} if if_revision is None else {key: if_revision}
        revision: int = await self._record(
            bucket,
            BucketCall("put", key, {key: value}, conditions, token=_token(holding)),
            lambda: bucket.put(key, value, if_revision=if_revision, holding=holding),
            holding,
        )
        return revision

    async def delete(
        self,
        bucket: Any,
        key: str,
        *,
        if_revision: int | None = None,
        holding: HeldLock | None = None,
    ) -> bool:
        conditions = {} if if_revision is None else {key: if_revision}
        existed: bool = await self._record(
            bucket,
            BucketCall("delete", key, {key: None}, conditions, token=_token(holding)),
            lambda: bucket.delete(key, if_revision=if_revision, holding=holding),
            holding,
        )
        return existed

    async def commit(
        self,
        bucket: Any,
        changes: Mapping[str, bytes | None],
        *,
        if_revisions: Mapping[str, int] | None = None,
        holding: HeldLock | None = None,
    ) -> int:
        revision: int = await self._record(
            bucket,
            BucketCall("commit", "", {**changes}, {**(if_revisions or {})}, token=_token(holding)),
            lambda: bucket.commit(changes, if_revisions=if_revisions, holding=holding),
            holding,
        )
        return revision

    async def add(
        self, bucket: Any, key: str, amount: int = 1, *, holding: HeldLock | None = None
    ) -> int:
        total: int = await self._record(
            bucket,
            BucketCall("add", key, amount=amount, token=_token(holding)),
            lambda: bucket.add(key, amount, holding=holding),
            holding,
        )
        return total

    @contextlib.asynccontextmanager
    async def watch(
        self, bucket: Any, prefix: str = "", *, after: int = 0
    ) -> AsyncIterator[AsyncIterator[Any]]:
        """A block that gives the changes. The watcher answers for all up to the last it takes."""
        self._buckets[bucket.name].watches.append(watch := RecordedWatch(prefix, after))
        async with bucket.watch(prefix, after=after) as changes:
            yield _RecordedChanges(aiter(changes), watch)

    def faults(self, *, budget: int = DEFAULT_BUDGET) -> builtins.list[Fault]:
        """Empty if all is well. A call that is still running counts as of unknown outcome."""
        return [
            Fault(kind, f"in the bucket {name!r}, {detail}")
            for name, history in self._buckets.items()
            for kind, detail in history.faults(budget)
        ]

    async def _record(
        self,
        bucket: Any,
        call: BucketCall,
        make: Callable[[], Awaitable[T]],
        lock: HeldLock | None,
        output_of: Callable[[T], object] = lambda result: result,
    ) -> T:
        operations = self._buckets[bucket.name].operations
        began = now()

        def unknown(call: BucketCall) -> None:
            operations.pop(began.step, None)
            if call.written or call.token:
                note = f"from {began.time:.3f} s"
                operations[began.step] = Operation(call, None, began.step, note=note)

        def returned(output: object) -> None:
            ended = now()
            note = f"{began.time:.3f} to {ended.time:.3f} s"
            operations[began.step] = Operation(call, output, began.step, ended.step, note)

        # The outcome stays unknown if the call is cancelled, never ends, or raises anything else.
        unknown(call)
        try:
            result = await make()
        except (Changed, LockLost) as error:
            if isinstance(error, LockLost) and lock is not None and not lock.held:
                del operations[began.step]  # the holder may have raised it without asking
            else:
                returned(error)
            raise
        except OutcomeUnknown:
            raise
        except (Unavailable, Denied):
            if call.method != "get":  # a fenced read that fails may still have raised the token
                operations.pop(began.step, None)
            raise
        except BadInput:
            # An add finds that a value is no number only after its token has been accepted.
            unknown(BucketCall("get", token=call.token))
            raise
        returned(output_of(result))
        return result


@dataclass
class _RecordedChanges:
    """Not a generator, which would end for good when one wait for a change is cancelled."""

    changes: AsyncIterator[Any]
    watch: RecordedWatch

    def __aiter__(self) -> "_RecordedChanges":
        return self

    async def __anext__(self) -> Any:
        entry = await anext(self.changes)
        change = KeyVersion(entry.key, None if entry.deleted else entry.value, entry.revision)
        time, step = now()
        call = BucketCall("watch", self.watch.prefix)
        self.watch.sightings.append(Operation(call, change, step, step, f"at {time:.3f} s"))
        return entry


def _token(lock: HeldLock | None) -> FencingToken | None:
    return None if lock is None else FencingToken(lock.name, lock.fence)


def _versions(entries: Iterable[Any]) -> tuple[KeyVersion, ...]:
    return tuple(KeyVersion(entry.key, entry.value, entry.revision) for entry in entries)
