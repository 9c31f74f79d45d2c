"""A key's values, as programs get them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Generic

from ringway.store.shard import Dot, Found
from ringway.store.typed import V, ValueCodec
from ringway.table import TableRow
from ringway_overlay.errors import BadInput, Error

Merge = Callable[[list[V]], V]


class Conflict(Error):
    """A key has concurrent values. `put(key, value, replacing=error.entry)` resolves them."""

    def __init__(self, entry: "Entry[Any]") -> None:
        super().__init__(entry)
        self.entry = entry
        self.values = entry.values

    def __str__(self) -> str:
        return (
            f"the key {self.entry.key!r} has {len(self.values)} concurrent values: "
            "choose among `.values`, and put with `replacing=` the entry"
        )


@dataclass(frozen=True)
class Entry(Generic[V]):
    bucket: str
    key: str
    values: list[V]  # distinct, and in the order of their bytes
    ttl: float | None = None  # seconds that were left when it was read, if it expires
    dots: tuple[Dot, ...] = field(default=(), repr=False)  # the versions that were read
    revision: int | None = None  # of its last change, in a consistent bucket
    _winner: int | None = field(default=None, repr=False)  # its index, among several `values`
    generation: int = field(default=1, repr=False)  # of the bucket in which the dots were read

    @property
    def deleted(self) -> bool:
        """Only `watch` gives such an entry."""
        return not self.values

    @property
    def value(self) -> V:
        """The only value, or the one that won a race of plain puts. It may raise `Conflict`."""
        if self.deleted:
            raise BadInput(f"the key {self.key!r} was deleted, and has no value")
        if len(self.values) > 1 and self._winner is None:
            raise Conflict(self)
        return self.values[self._winner or 0]


def without_losers(entry: Entry[V]) -> Entry[V]:
    """The entry as commands and HTTP show it: with several values only if they are in conflict."""
    try:
        return entry if entry.deleted else replace(entry, values=[entry.value], _winner=None)
    except Conflict:
        return entry


def entry_of(
    bucket: str, codec: ValueCodec[V], merge: Merge[V] | None, found: Found, generation: int
) -> Entry[V]:
    """All the live versions have their values."""
    if len(found.versions) == 1 and (only := found.versions[0]).live:  # as for nearly every key
        value = codec.decode(only.value or b"", bucket, found.key)
        return Entry(bucket, found.key, [value], only.ttl, (only.dot,), generation=generation)
    live = [version for version in found.versions if version.live]
    stored = sorted({version.value or b"" for version in live})
    values = [codec.decode(data, bucket, found.key) for data in stored]
    if merge and len(values) > 1:
        merged = merge(values)
        try:
            values = [codec.decode(codec.encode(merged), bucket, found.key)]
        except BadInput as error:
            raise BadInput(f"a merge function returns a value for its bucket: {error}") from None
    ttls = [version.ttl for version in live if version.ttl is not None]
    ttl = max(ttls) if live and len(ttls) == len(live) else None
    winner = found.winner if len(values) > 1 else None
    dots = tuple(each.dot for each in found.versions)
    index = stored.index(winner.value or b"") if winner else None
    return Entry(bucket, found.key, values, ttl, dots, _winner=index, generation=generation)


def entry_of_row(bucket: str, codec: ValueCodec[V], row: TableRow) -> Entry[V]:
    values = [] if row.value is None else [codec.decode(row.value, bucket, row.key)]
    return Entry(bucket, row.key, values, row.ttl and row.ttl / 1000, revision=row.revision)
