"""How far one run of one publisher has got in a mailbox, by which a repeat is known. Pure.

A primary may store a parcel and crash before any other holder has it. The publisher sends it to the
next, and when the first returns there are two. So a mark also says in which view each stretch of
events was stored. Of two copies, the one from the earlier view goes: never both, whoever decides.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ringway_overlay.codec import Message

_STRETCHES = 8


class Stretch(NamedTuple):
    """The primary of one view stored every event of the run from `first` to `last`."""

    epoch: int
    first: int
    last: int


class DepositMark(Message, frozen=True):
    stretches: list[Stretch]  # the latest last
    parcel: str  # the key of the latest, which is the only one that can lack its quorum
    first: int  # the seq of that parcel's first event


def last_of(marks: Sequence[DepositMark]) -> int:
    return max((mark.stretches[-1].last for mark in marks), default=0)


def advanced(
    marks: Sequence[DepositMark], parcel: str, stretch: Stretch, previous: int
) -> DepositMark:
    """After a new parcel, whose publisher says that nothing came between it and `previous`."""
    stretches = sorted({s for mark in marks for s in mark.stretches}, key=lambda s: (s.last, s))
    if stretches and (latest := stretches[-1]).epoch == stretch.epoch and previous <= latest.last:
        stretches[-1] = latest._replace(last=stretch.last)
    else:
        stretches.append(stretch)
    return DepositMark(stretches[-_STRETCHES:], parcel, stretch.first)


def repeated(marks: Sequence[DepositMark]) -> Iterator[str]:
    """Given concurrent marks, the parcels whose events were stored again in a later view."""
    stretches = [stretch for mark in marks for stretch in mark.stretches]
    for mark in marks:
        epoch, _, last = mark.stretches[-1]
        if any(s.epoch > epoch and s.first <= mark.first and last <= s.last for s in stretches):
            yield mark.parcel
