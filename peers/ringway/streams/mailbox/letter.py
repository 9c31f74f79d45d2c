"""An event from a mailbox, as a program holds it."""

from collections.abc import Iterable
from typing import Any, TypeVar

import trio

from ringway.pubsub import Event
from ringway.pubsub.hooks import check_delay
from ringway.pubsub.protocol import Origin, Published
from ringway.streams.commands import MAX_REASON, LetterPlace, LetterVerdict, VerdictKind
from ringway.streams.events import StoredEvent
from ringway_overlay.errors import BadInput


class StoredLetter(Event, frozen=True, kw_only=True):
    """An event in a mailbox, as `peek` shows it."""

    deliveries: int
    reason: str | None  # why it was last given back

    def __repr__(self) -> str:
        shown = (name for name in self.__struct_fields__ if not name.startswith("_"))
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)
        return f"{type(self).__name__}({fields})"


class LentLetter(StoredLetter, frozen=True, kw_only=True):
    """A letter that a reader has. Each API adds the methods that give a verdict."""

    _place: LetterPlace
    _reader: Any  # which takes the verdicts


L = TypeVar("L", bound=LentLetter)

# A letter that no program has been given yet: its fetch's number, and what that brought.
Fetched = tuple[int, Origin, StoredEvent, Published]


def as_letters(kind: type[L], fetched: Iterable[Fetched], reader: object) -> list[L]:
    return [
        kind(
            each.subject,
            each.attributes,
            each.data,
            origin.id,
            origin.name,
            each.seq,
            deliveries=event.deliveries + 1,
            reason=event.reason,
            _place=(number, event.position),
            _reader=reader,
        )
        for number, origin, event, each in fetched
    ]


class Letter(LentLetter, frozen=True):
    """It stays in the mailbox until it is acknowledged. Its `deliveries` include this one."""

    async def ack(self) -> None:
        """Have it removed. That is sent in a moment; `Mailbox.flush` waits until it is stored."""
        self._reader.acknowledge([self._place])  # even if the task is cancelled: its work is done
        await trio.lowlevel.checkpoint()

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
