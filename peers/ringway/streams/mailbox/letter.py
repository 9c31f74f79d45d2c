"""An event from a mailbox, as a program holds it."""

from collections.abc import Callable, Iterable
from itertools import compress, repeat
from typing import Any, TypeVar, cast

import msgspec
import trio

from ringway.pubsub import Event
from ringway.pubsub.hooks import check_delay
from ringway.pubsub.protocol import Origin
from ringway.streams.commands import MAX_REASON, LetterPlace, LetterVerdict, VerdictKind
from ringway.streams.events import NO_NOTE, EventBatch, EventContents, EventNote
from ringway_overlay.errors import BadInput

L = TypeVar("L")


class StoredLetter(Event, frozen=True, kw_only=True):
    """An event in a mailbox, as `peek` shows it."""

    deliveries: int
    reason: str | None  # why it was last given back

    def __repr__(self) -> str:
        shown = (name for name in self.__struct_fields__ if not name.startswith("_"))
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)
        return f"{type(self).__name__}({fields})"


class Fetched(msgspec.Struct, frozen=True, gc=False):
    """A letter that no program has been given yet."""

    place: LetterPlace
    origin: Origin
    note: EventNote
    contents: EventContents


def fetched_from(
    batches: list[EventBatch], contents: list[EventContents | None], number: int
) -> list[Fetched]:
    """The letters of a fetch, but for those that went before their data was read."""
    origins, notes = list[Origin](), list[EventNote]()
    for batch in batches:
        origins += repeat(batch.origin, count := len(batch.positions))
        notes += map(batch.notes.get, range(count), repeat(NO_NOTE))
    letters = map(Fetched, places_in(batches, number), origins, notes, cast(Any, contents))
    return list(compress(letters, contents))


def places_in(batches: list[EventBatch], number: int) -> list[LetterPlace]:
    return [(number, position) for batch in batches for position in batch.positions]


def as_letters(kind: Callable[..., L], fetched: Iterable[Fetched], reader: object) -> list[L]:
    """Each API has its own kind of letter, and its own `reader` to take the verdicts."""
    return [
        kind(
            each.contents.subject,
            each.contents.attributes,
            each.contents.data,
            each.origin.id,
            each.origin.name,
            each.contents.seq,
            deliveries=each.note.deliveries + 1,
            reason=each.note.reason,
            _place=each.place,
            _reader=reader,
        )
        for each in fetched
    ]


class Letter(StoredLetter, frozen=True, kw_only=True):
    """It stays in the mailbox until it is acknowledged. Its `deliveries` include this one."""

    _place: LetterPlace
    _reader: Any  # a `Reader`, whose module imports this one

    async def ack(self) -> None:
        """Have it removed. That is sent in a moment; `Mailbox.flush` waits until it is stored."""
        self._reader.acknowledge([self._place])  # even if the task is cancelled: its work is done
        await self._reader.yield_budget.checkpoint()

    async def retry(self, after: float = 0, reason: str | None = None) -> None:
        """Give it back, to be delivered again after so many seconds.

        If that was its last delivery, it is a dead letter at once. It keeps the reason.
        """
        await self._say(retry_verdict(self._place, after, reason))

    async def release(self) -> None:
        """Give it back untried: this delivery does not count."""
        await self._say(LetterVerdict(self._place, VerdictKind.UNSEEN))

    async def extend(self) -> None:
        """Start its time again: its `ack_timeout`, or with none set, the hour it may be held."""
        await self._say(LetterVerdict(self._place, VerdictKind.EXTEND))

    async def _say(self, verdict: LetterVerdict) -> None:
        self._reader.settle(verdict)
        await trio.lowlevel.checkpoint()


def retry_verdict(place: LetterPlace, after: float, reason: str | None) -> LetterVerdict:
    delay = round(1000 * check_delay(after))
    if not isinstance(reason, str | None):
        raise BadInput(f"a reason is text, not {type(reason).__name__}")
    text = reason and reason[:MAX_REASON].encode(errors="replace").decode()
    return LetterVerdict(place, VerdictKind.RETRY, delay, text)


def verdicts_on(places: Iterable[LetterPlace], kind: VerdictKind) -> list[LetterVerdict]:
    """One verdict for each run of letters that follow each other."""
    runs, fetch, stop = list[list[int]](), -1, 0
    for number, position in places:
        if position != stop or number != fetch:
            runs.append(run := [fetch := number, position, 0])
        run[2] = stop = position + 1
    return [LetterVerdict((n, start), kind, count=stop - start) for n, start, stop in runs]
