"""One side's leases at one place, and a journal of how they changed. Pure.

A reader says which version it has seen, and is told only of the leases that have changed since.
The journal is little longer than the shelf: for a reader further behind, the whole list is cheaper.
"""

import itertools
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from ringway.directory.protocol import MAX_LEASES, LeaseKey, Listing, MatchUpdate, TableVersion
from ringway_overlay.errors import TooLarge
from ringway_overlay.identity import Id
from ringway_overlay.limits.lease_memory import MemoryCharge, SharedMemoryQuota
from ringway_overlay.link import Remote

T = TypeVar("T")

_JOURNAL_SLACK = 64
_MAX_JOURNALED_CONTENT = (
    128  # bytes of content: nobody pays for a meaning that only the journal holds
)


@dataclass(frozen=True, slots=True)
class LeaseRecord(Generic[T]):
    listing: Listing
    meaning: T  # of its content
    owner: Remote
    expires: float
    charge: MemoryCharge | None = None  # a client's
    told: TableVersion | None = None  # of the other side, as last sent to the owner
    stored_at: TableVersion | None = None  # of this shelf, when the lease came; renewals keep it


class LeaseTable(Generic[T]):
    def __init__(self, epoch: int, memory_quota: SharedMemoryQuota) -> None:
        self._memory_quota = memory_quota
        self._epoch = epoch
        self._changes = 0
        self._entries: OrderedDict[LeaseKey, LeaseRecord[T]] = (
            OrderedDict()
        )  # the next to expire first
        self._by_owner: dict[Id, set[int]] = {}
        self._journal: deque[tuple[LeaseKey, T | None]] = deque()  # what came or went, in order

    def __iter__(self) -> Iterator[LeaseRecord[T]]:
        return iter(self._entries.values())

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def version(self) -> TableVersion:
        return TableVersion(self._epoch, self._changes)

    def get(self, key: LeaseKey) -> LeaseRecord[T] | None:
        return self._entries.get(key)

    def put(self, entry: LeaseRecord[T]) -> None:
        owner, number = key = entry.listing.key
        before = self._entries.get(key)
        if before and before.listing == entry.listing:
            if entry.charge is not before.charge:
                self._memory_quota.remove(before.charge)
                self._charge(entry)
            self._entries[key] = entry
            self._entries.move_to_end(key)
            return
        self.remove(key)
        numbers = self._by_owner.setdefault(owner, set())
        if len(numbers) >= MAX_LEASES:
            raise TooLarge(f"a peer has at most {MAX_LEASES:,} leases of a kind at one place")
        numbers.add(number)
        self._entries[key] = entry
        self._charge(entry)
        self._record(entry)

    def remove(self, key: LeaseKey) -> None:
        if entry := self._entries.pop(key, None):
            owner, number = key
            self._memory_quota.remove(entry.charge)
            self._by_owner[owner].remove(number)
            if not self._by_owner[owner]:
                del self._by_owner[owner]
            self._record(entry)

    def remove_all(self, owner: Remote) -> None:
        """Of one run of a peer: a later one may have registered already."""
        for number in sorted(self._by_owner.get(owner.id, ())):
            if self._entries[owner.id, number].owner.incarnation == owner.incarnation:
                self.remove((owner.id, number))

    def expire(self, now: float) -> None:
        while (oldest := next(iter(self), None)) and oldest.expires < now:
            self.remove(oldest.listing.key)

    def read(self, seen: TableVersion | None, wanted: Callable[[T], bool]) -> MatchUpdate:
        version = self.version
        behind = self._changes - seen.changes if seen and seen.epoch == self._epoch else -1
        if not 0 <= behind <= len(self._journal):
            return MatchUpdate(version, True, tuple(e.listing for e in self if wanted(e.meaning)))
        unseen = list(itertools.islice(reversed(self._journal), behind))
        listings, gone = [], []
        # One that came and went is named too: a reply that crosses this one may have listed it.
        named = (key for key, meaning in reversed(unseen) if meaning is None or wanted(meaning))
        for key in dict.fromkeys(named):
            if (entry := self._entries.get(key)) and wanted(entry.meaning):
                listings.append(entry.listing)
            else:
                gone.append(key)
        return MatchUpdate(version, False, tuple(listings), tuple(gone))

    def _charge(self, entry: LeaseRecord[T]) -> None:
        if entry.charge:
            self._memory_quota.add(entry.charge)

    def _record(self, entry: LeaseRecord[T]) -> None:
        self._changes += 1
        is_short = len(entry.listing.content) <= _MAX_JOURNALED_CONTENT
        self._journal.append((entry.listing.key, entry.meaning if is_short else None))
        while len(self._journal) > len(self._entries) + _JOURNAL_SLACK:
            self._journal.popleft()
