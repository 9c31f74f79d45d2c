"""Taking in the events that Ringway 0.1.0 stored, a page at a time and each page once."""

from collections.abc import Callable

from msgspec.structs import replace

from ringway.raft import MachineState
from ringway.streams.commands import Import, ImportProgress
from ringway.streams.machine.pieces import PIECES, PieceStore
from ringway.streams.machine.queue import DEAD, Queue

_PROGRESS = b"o"


def follow_import(state: MachineState, page: Import, take: Callable[[], bool]) -> ImportProgress:
    """Call `take` if the page is the next. It returns whether the group is done with the page."""
    progress, pieces = state.read(_PROGRESS, ImportProgress) or ImportProgress(), PieceStore(state)
    large = [pieces for each in page.batches for pieces in each.batch.large.values()]
    is_next = not progress.is_done and page.after == progress.cursor
    if is_next and page.through != page.after and all(map(pieces.is_uploaded, large)) and take():
        progress = ImportProgress(page.through or page.after, is_done=page.through is None)
        state.write(_PROGRESS, progress)
    for each in large:
        pieces.drop_if_unused(PIECES + each.id)
    return progress


def import_letters(queue: Queue, page: Import) -> bool:
    """A letter's clock is before the group began, and so may be negative. No limit refuses it."""
    counts, max_age = queue.counts, queue.limits.max_age_millis
    counts.expired += page.expired if page.through is None else 0
    for imported in page.batches:
        clock, count = queue.state.now - imported.age, len(imported.batch.positions)
        batch = replace(imported.batch, clock=clock).numbered_from(counts.log.end)
        if max_age is not None and imported.age >= max_age:
            counts.expired += count
        elif not imported.is_dead:
            queue.add(batch)
        else:
            counts.log.end += count
            counts.dead, counts.size = counts.dead + count, counts.size + batch.size
            for letter in batch.singles():
                PieceStore(queue.state).add_reference(letter.note.pieces)
                queue.put(DEAD, letter)
    return True
