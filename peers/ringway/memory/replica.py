"""One member's copy of a shared memory. Pure.

Claims on locks always travel in total order, so every member has the same queues, and the first
claim in a queue holds the lock. A release and the writes that go with it are one message.

Under release and entry consistency, a member's writes wait in its `WriteBuffer` until a lock is
released. The member reads them there until they come back in the group's order.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from msgspec import field

from ringway_overlay.codec import Message
from ringway_overlay.identity import Id

ENTRY_OVERHEAD = 64  # bytes that an entry counts, besides its key and its value

Writes = dict[str, bytes | None]  # encoded values by key, and None for a deletion


class Claim(Message, frozen=True):
    lock: str
    member: Id
    number: int


class Update(Message, frozen=True):
    """All that members send to each other."""

    writes: Writes = field(default_factory=dict)
    released: Claim | None = None  # granted or not
    claimed: Claim | None = None


class Image(Message, frozen=True):
    """The state that a newcomer is given."""

    values: dict[str, bytes] = field(default_factory=dict)
    claims: list[Claim] = field(default_factory=list)  # those on one lock are in order


def weight_of(key: str, value: bytes | None) -> int:
    return ENTRY_OVERHEAD + len(key.encode()) + len(value or b"")


class Replica:
    def __init__(self, image: Image) -> None:
        self.values: dict[str, bytes] = {}
        self.weight = 0
        self._queues: dict[str, list[Claim]] = {}
        self._write(image.values)
        for claim in image.claims:
            self._queues.setdefault(claim.lock, []).append(claim)

    @property
    def claims(self) -> list[Claim]:
        return [claim for queue in self._queues.values() for claim in queue]

    def image(self) -> Image:
        return Image(self.values, self.claims)

    def is_granted(self, claim: Claim) -> bool:
        return self._queues.get(claim.lock, [])[:1] == [claim]

    def apply(self, update: Update) -> None:
        self._write(update.writes)
        if claim := update.released:
            self._drop(claim)
        if claim := update.claimed:
            self._queues.setdefault(claim.lock, []).append(claim)

    def install(self, members: Collection[Id]) -> None:
        """A view frees the locks of those who are not in it."""
        for claim in self.claims:
            if claim.member not in members:
                self._drop(claim)

    def _write(self, writes: Mapping[str, bytes | None]) -> None:
        for key, value in writes.items():
            if key in self.values:
                self.weight -= weight_of(key, self.values.pop(key))
            if value is not None:
                self.values[key] = value
                self.weight += weight_of(key, value)

    def _drop(self, claim: Claim) -> None:
        if claim in (queue := self._queues.get(claim.lock, [])):
            queue.remove(claim)
            if not queue:
                del self._queues[claim.lock]


@dataclass(slots=True)
class _BufferedWrite:
    value: bytes | None
    locks: frozenset[str]  # with whose release it goes, under entry consistency
    update: int | None = None  # the number of the one in which it was sent


class WriteBuffer:
    """A member's own writes that its replica lacks."""

    def __init__(self) -> None:
        self.unsent_weight = 0
        self._writes: dict[str, _BufferedWrite] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._writes

    def __getitem__(self, key: str) -> bytes | None:
        return self._writes[key].value

    def items(self) -> Writes:
        return {key: each.value for key, each in self._writes.items()}

    def add(self, key: str, value: bytes | None, locks: frozenset[str]) -> None:
        """A write that replaces an unsent one must also go wherever that one would have."""
        if (earlier := self._writes.get(key)) and earlier.update is None:
            self.unsent_weight -= weight_of(key, earlier.value)
            locks |= earlier.locks
        self._writes[key] = _BufferedWrite(value, locks)
        self.unsent_weight += weight_of(key, value)

    def send(self, update: int, lock: str | None = None) -> Writes:
        """Take the unsent writes for an update: those that go with a lock, or else all."""
        writes: Writes = {}
        for key, each in self._writes.items():
            if each.update is None and (lock is None or lock in each.locks):
                each.update, writes[key] = update, each.value
                self.unsent_weight -= weight_of(key, each.value)
        return writes

    def forget(self, update: int, keys: Collection[str]) -> None:
        """The replica has that update now."""
        for key in keys:
            if key in self._writes and self._writes[key].update == update:
                del self._writes[key]
