"""Deposits that wait for their turn at a mailbox, so that one write can store many. Pure."""

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from ringway.mailbox.protocol import Full, Stored
from ringway.pubsub.protocol import Origin
from ringway.pubsub.validation import BATCH_BYTES

_AT_ONCE = 256


@dataclass(eq=False)
class Consignment:
    origin: Origin
    events: Sequence[tuple[int, bytes]]  # each one's seq and item
    previous: int  # the seq before those
    outcome: Stored | Full | None = None


class DepositQueue:
    """The deposits that wait at one mailbox. The first to get its turn writes others too."""

    def __init__(self) -> None:
        self._waiting: list[Consignment] = []

    @contextlib.contextmanager
    def holding(self, consignment: Consignment) -> Iterator[None]:
        self._waiting.append(consignment)
        try:
            yield
        finally:
            self._waiting.remove(consignment)

    def along_with(self, first: Consignment) -> list[Consignment]:
        """As many as one write should have, with no two of one publisher."""
        batch, size = dict[Hashable, Consignment](), 0
        for each in (first, *self._waiting):
            if not (each.outcome or each.origin.run in batch):
                size += sum(len(item) for _, item in each.events)
                if batch and (size > BATCH_BYTES or len(batch) == _AT_ONCE):
                    break
                batch[each.origin.run] = each
        return list(batch.values())
