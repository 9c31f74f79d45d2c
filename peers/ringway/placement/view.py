"""A view: the hosts that hold some data for a time. Pure.

Reads and writes go to majorities of one view. The next view starts from a copy of a majority of the
last, and so has all that the last acknowledged. Views are not agreed by consensus: each side of a
partition may go on to its own, and the next one after healing starts from both.
"""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta

from ringway_overlay.codec import Message
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact

Natural = Annotated[int, Meta(ge=0, le=2**62)]


def majority(size: int) -> int:
    return size // 2 + 1


class ShardView(Message, frozen=True):
    epoch: Natural  # more than that of any view that it was copied from
    id: Natural
    holders: tuple[Contact, ...]  # in order of rank
    size: Natural  # how many holders there should be. Majorities are of this number
    incomplete: bool = False  # it began with no copy of what was written before it

    @property
    def members(self) -> list[Id]:
        return [holder.id for holder in self.holders]


def has_majority_of_latest(views: Mapping[Id, ShardView]) -> bool:
    """Whether these hosts, given the view that each has on disk, have every acknowledged write.

    A member that missed the latest view acknowledged nothing in that view, and counts. A member
    that lost its disk may have acknowledged writes, but it has no view to give and so does not
    count.
    """
    epoch = max(view.epoch for view in views.values())
    latest = (view for view in views.values() if view.epoch == epoch)
    return any(sum(id in views for id in view.members) >= majority(view.size) for view in latest)
