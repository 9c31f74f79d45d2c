"""A mailbox's rows in its shard, within one transaction. It reads them, and drafts one write.

Under the prefix `NAME SERIAL ` there are:

    q…, d…    a parcel of the queue, or of the dead letters: events of one publisher, never altered
    q…+, d…+  a byte for each of its events: how often that was delivered, or that it is done with
    m…        the mark of one run of a publisher
    x         how many events have expired

A parcel goes when all its events are done with, so a backlog costs a row for each parcel and not
for each event. Where two primaries have written a row, the greater of their values holds.
"""

import itertools
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ringway.mailbox.definition import MAX_DELIVERIES, Ref
from ringway.mailbox.hosting.marks import DepositMark
from ringway.mailbox.protocol import DEAD, QUEUE, Place, lane_of
from ringway.store.hosting import AGEING, age_of
from ringway.store.shard import Change
from ringway.store.shard.rows import Rows
from ringway_overlay import codec
from ringway_overlay.codec import Message
from ringway_overlay.identity import Id

DONE = 255

_MARKS, _EXPIRED = "m", "x"
_MARK_LASTS = 86_400  # an event that is sent again after so long is stored again


class Parcel(Message, frozen=True):
    publisher: Id
    sender: str
    items: list[bytes]


class Label(NamedTuple):
    key: str
    size: int
    age: float
    is_opened: bool  # some of its events have been delivered

    @property
    def events(self) -> int:
        return 1 if lane_of(self.key) == DEAD else int(self.key[-3:], 16)


@dataclass
class Totals:
    queued: int = 0
    dead: int = 0
    size: int = 0
    position: int = 0  # for the next parcel

    def count(self, lane: str, events: int) -> None:
        if lane == QUEUE:
            self.queued += events
        else:
            self.dead += events


def grave_of(place: Place) -> str:
    """The key that an event of the queue has as a dead letter."""
    key, index = place
    return f"{DEAD}{key[1:-3]}{index:03x}"


def prefix_of(mailbox: Ref) -> str:
    return f"{mailbox.name} {mailbox.serial} "


class MailboxLedger:
    """One transaction's view of a mailbox's rows. `conclude` gives the changes to write."""

    def __init__(self, rows: Rows, mailbox: Ref, totals: Totals, tag: int) -> None:
        """The `tag` keeps new parcels apart from another primary's."""
        self.totals = replace(totals)  # as they will be
        self._rows = rows
        self._prefix = prefix_of(mailbox)
        self._tag = tag
        self._written: dict[str, Change] = {}
        self._progress: dict[str, bytearray] = {}
        self._altered: dict[str, Label] = {}

    def labels(self, start: str) -> Iterator[Label]:
        """Of a lane's parcels, in order from a key on."""
        prefix, skip = self._prefix, len(self._prefix)
        rows = self._rows.live(prefix + start, prefix + lane_of(start))
        for key, group in itertools.groupby(rows, lambda row: row[0][skip:].removesuffix("+")):
            (first, size, ttl), *others = group
            if first.endswith("+"):  # one primary wrote it as another deleted its parcel
                self._write(f"{key}+", None)
            else:
                yield Label(key, size, age_of(ttl), is_opened=bool(others))

    def label(self, key: str) -> Label | None:
        rows = list(self._rows.live(self._prefix + key, self._prefix + key))
        if not rows or rows[0][0].endswith("+"):
            return None
        return Label(key, rows[0][1], age_of(rows[0][2]), is_opened=len(rows) > 1)

    def parcel(self, label: Label) -> Parcel:
        return codec.decode(self._values(label.key)[0], Parcel)

    def progress(self, label: Label) -> bytearray:
        if label.key not in self._progress:
            versions = self._values(f"{label.key}+") if label.is_opened else []
            merged = map(max, zip(bytes(label.events), *versions, strict=True))
            self._progress[label.key] = bytearray(merged)
        return self._progress[label.key]

    def waiting(self, label: Label, lent: Container[Place]) -> Iterator[tuple[int, int]]:
        """The index and count of each event that is neither done with nor lent."""
        for index, count in enumerate(self.progress(label)):
            if count != DONE and (label.key, index) not in lent:
                yield index, count

    def count_delivery(self, label: Label, index: int, step: int) -> int:
        progress = self.progress(label)
        if progress[index] != DONE:
            progress[index] = max(0, min(progress[index] + step, MAX_DELIVERIES))
            self._altered[label.key] = label
        return progress[index]

    def finish(self, label: Label, index: int) -> None:
        progress = self.progress(label)
        if progress[index] != DONE:
            progress[index] = DONE
            self._altered[label.key] = label
            self.totals.count(lane_of(label.key), -1)

    def append(self, parcel: Parcel) -> str:
        key = f"{QUEUE}{self.totals.position:012x}{self._tag:08x}{len(parcel.items):03x}"
        self.totals.position += 1
        self.put(key, parcel, age=0)
        return key

    def put(self, key: str, parcel: Parcel, age: float) -> None:
        self._write(key, value := codec.encode(parcel), AGEING - age)
        self.totals.size += len(value)
        self.totals.count(lane_of(key), len(parcel.items))

    def take_stock(self, label: Label) -> None:
        """Add a parcel that is there already to the totals."""
        done = self.progress(label).count(DONE) if label.is_opened else 0
        self.totals.count(lane_of(label.key), label.events - done)
        self.totals.size += label.size
        self.totals.position = max(self.totals.position, int(label.key[1:13], 16) + 1)
        if done == label.events:  # between two primaries
            self._altered[label.key] = label

    def marks(self, run: str) -> list[DepositMark]:
        return [codec.decode(value, DepositMark) for value in self._values(_MARKS + run)]

    def set_mark(self, run: str, mark: DepositMark) -> None:
        self._write(_MARKS + run, codec.encode(mark), _MARK_LASTS)

    def contested_runs(self) -> list[str]:
        """Those that two primaries have marked, neither knowing of the other."""
        prefix = self._prefix + _MARKS
        keys = (key for key, *_ in self._rows.live("", prefix))
        return [key.removeprefix(prefix) for key, after in itertools.pairwise(keys) if key == after]

    def expired(self) -> int:
        return max(map(int.from_bytes, self._values(_EXPIRED)), default=0)

    def count_expired(self, events: int) -> None:
        self._write(_EXPIRED, (self.expired() + events).to_bytes(8))

    def conclude(self) -> list[Change]:
        for key, label in self._altered.items():
            if (progress := self._progress[key]).count(DONE) == len(progress):
                self.totals.size -= label.size
                self._write(key, None)
                if label.is_opened:
                    self._write(f"{key}+", None)
            else:
                self._write(f"{key}+", bytes(progress))
        return list(self._written.values())

    def _values(self, key: str) -> list[bytes]:
        return [value for value, _ in self._rows.values(self._prefix + key)]

    def _write(self, key: str, value: bytes | None, ttl: float | None = None) -> None:
        self._written[key] = self._rows.replacing(self._prefix + key, value, ttl)


def remains(rows: Rows, latest: Ref, removed: bool, start: str, most: int) -> list[Change]:
    """The deletion of some rows, from a key on, of the earlier mailboxes of a name."""
    end = f"{prefix_of(latest)}~" if removed else prefix_of(latest)
    keys = (key for key, *_ in rows.live(start, f"{latest.name} "))
    doomed = itertools.islice(itertools.takewhile(lambda key: key < end, keys), most)
    return [rows.replacing(key, None) for key in dict.fromkeys(doomed)]
