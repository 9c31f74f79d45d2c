"""The routing table: for each way to differ from our id by one more digit, a nearby host. Pure."""

import math
from collections.abc import Iterator

from ringway_overlay.codec import Message
from ringway_overlay.identity import BITS, Id
from ringway_overlay.link.contact import Contact

# Guesses err both ways, so a host that is guessed to be a little further may well be nearer.
_OPTIMISM = 1.3


def shared_digits(one: Id, other: Id, b: int) -> int:
    return (BITS - (one ^ other).bit_length()) // b


class RowEntry(Message, frozen=True):
    host: Contact
    round_trip: float = math.inf  # in seconds: a guess, unless measured
    measured: bool = False

    def seen_from(self, round_trip: float) -> "RowEntry":
        """What another's entry says to a host at this round trip from that other.

        The truth lies between the difference of the two and their sum. A right angle is halfway.
        """
        return RowEntry(self.host, math.hypot(round_trip, self.round_trip))


class PrefixTable:
    """Row r holds hosts that share r digits with our id, one for each value of the next digit."""

    def __init__(self, me: Id, b: int) -> None:
        self._me = me
        self._b = b
        self._entries: dict[tuple[int, int], RowEntry] = {}  # by row and column

    def __contains__(self, host: Id) -> bool:
        entry = self.entry_for(host)
        return entry is not None and entry.host.id == host

    def __iter__(self) -> Iterator[Contact]:
        return (entry.host for entry in self._entries.values())

    def row_of(self, position: Id) -> int:
        return shared_digits(self._me, position, self._b)

    def entry_for(self, position: Id) -> RowEntry | None:
        """The entry that shares one more digit with a position than we do."""
        return self._entries.get(self._slot(position))

    def rows(self) -> dict[int, list[RowEntry]]:
        rows: dict[int, list[RowEntry]] = {}
        for (row, _), entry in sorted(self._entries.items()):
            rows.setdefault(row, []).append(entry)
        return rows

    def nearest_sharing(self, digits: int) -> list[RowEntry]:
        """The measured hosts whose row of this number would do as ours, nearest first."""
        entries = (e for (row, _), e in self._entries.items() if row >= digits and e.measured)
        return sorted(entries, key=lambda entry: entry.round_trip)

    def offer(self, entry: RowEntry) -> bool:
        """Take an entry if it is the best for its slot, and say whether its host is new here.

        Hearsay can fill a slot or replace other hearsay, but never displaces a measured host.
        """
        if entry.host.id == self._me:
            return False
        slot = self._slot(entry.host.id)
        present = self._entries.get(slot)
        if present and present.host.id == entry.host.id:
            if entry.measured:
                self._entries[slot] = entry
            return False
        if present and (
            entry.round_trip >= present.round_trip or (present.measured and not entry.measured)
        ):
            return False
        self._entries[slot] = entry
        return True

    def promise(self, candidate: RowEntry) -> float:
        """The seconds that a host may save over the one in its slot: none, if not worth trying."""
        present = self.entry_for(candidate.host.id)
        if not present or present.host.id == candidate.host.id or candidate.host.id == self._me:
            return 0.0
        return max(0.0, _OPTIMISM * present.round_trip - candidate.round_trip)

    def remove(self, host: Id) -> bool:
        if host not in self:
            return False
        del self._entries[self._slot(host)]
        return True

    def _slot(self, position: Id) -> tuple[int, int]:
        row = self.row_of(position)
        return row, (position << self._b * (row + 1) >> BITS) % (1 << self._b)
