"""Which reader has which events, and until when. Pure.

Only the primary knows this, and only in memory. Its successor finds every event waiting that is not
acknowledged.
"""

import math
from collections import deque
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from ringway.mailbox.protocol import Place
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact

ReaderKey = tuple[Id, int]

_GRAIN = 0.05  # finding the loans that are due takes a scan, so that is made no more often


class Loan(NamedTuple):
    reader: ReaderKey | None  # None for one that was put off, or that another primary lent
    until: float
    fetch: int = 0  # the number of the reader's fetch that made it


@dataclass
class Borrower:
    contact: Contact
    places: dict[Place, None] = field(default_factory=dict)  # the latest last


class Loans:
    """The events that are delivered and not yet acknowledged, each with its reader and deadline."""

    def __init__(self) -> None:
        self.by_place: dict[Place, Loan] = {}
        self.borrowers: dict[ReaderKey, Borrower] = {}
        self.departed = deque[ReaderKey](maxlen=256)  # a last fetch of theirs may be on its way
        self.next_due = math.inf

    def lend(self, place: Place, loan: Loan, contact: Contact | None = None) -> None:
        self.end(place)
        self.by_place[place] = loan
        self.next_due = min(self.next_due, loan.until)
        if loan.reader and contact:
            if loan.reader not in self.borrowers:
                self.borrowers[loan.reader] = Borrower(contact)
            self.borrowers[loan.reader].places[place] = None

    def extend(self, place: Place, until: float) -> None:
        self.by_place[place] = self.by_place[place]._replace(until=until)

    def end(self, place: Place) -> None:
        if (loan := self.by_place.pop(place, None)) and loan.reader:
            del (places := self.borrowers[loan.reader].places)[place]
            if not places:
                del self.borrowers[loan.reader]

    def is_with(self, place: Place, reader: ReaderKey) -> bool:
        return place in self.by_place and self.by_place[place].reader == reader

    def is_unclaimed(self, place: Place) -> bool:
        return place in self.by_place and not self.by_place[place].reader

    def of(self, reader: ReaderKey) -> list[Place]:
        return list(self.borrowers[reader].places) if reader in self.borrowers else []

    def since(self, reader: ReaderKey, fetch: int) -> list[Place]:
        """What a reader was lent after one of its fetches, the latest first."""
        places = self.borrowers[reader].places if reader in self.borrowers else {}
        return list(takewhile(lambda place: self.by_place[place].fetch > fetch, reversed(places)))

    def due(self, now: float) -> list[Place]:
        if now < self.next_due:
            return []
        later = (loan.until for loan in self.by_place.values() if loan.until > now)
        self.next_due = max(min(later, default=math.inf), now + _GRAIN)
        return [place for place, loan in self.by_place.items() if loan.until <= now]
