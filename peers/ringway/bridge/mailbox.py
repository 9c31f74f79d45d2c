"""A mailbox's letters and the verdicts on them, which both cross by the batch.

The mailbox's reader decides how many letters to hold ahead of its program, and until when. They
wait in `IncomingLetters` instead, on the same terms.
"""

import contextlib
from collections.abc import Callable
from typing import TypeVar

import trio

from ringway.bridge.portal import CoalescedWakeup, Portal
from ringway.bridge.receiving import OnDemandQueue
from ringway.bridge.steps import Steps
from ringway.streams import Mailbox
from ringway.streams.commands import LetterPlace, LetterVerdict, VerdictKind
from ringway.streams.mailbox.letter import StoredLetter, as_letters, retry_verdict
from ringway.streams.mailbox.mailbox import reader_of, take_from
from ringway.streams.mailbox.reader import Reader
from ringway_overlay.errors import BadInput


class HeldLetter(StoredLetter, frozen=True, kw_only=True, gc=False):
    """A letter outside the peer's thread. Each API adds the methods that give a verdict.

    The garbage collector does not track these, as thousands that wait would set it off.
    """

    _place: LetterPlace
    _reader: "OutgoingVerdicts"


L = TypeVar("L", bound=HeldLetter)


class OutgoingVerdicts:
    """The verdicts on some letters, on their way to the peer's thread."""

    def __init__(self, portal: Portal, reader: Reader, give_back: Callable[[], None]) -> None:
        self._portal, self._reader, self._give_back = portal, reader, give_back
        self._acknowledged: list[LetterPlace] = []
        self._on_acknowledged = CoalescedWakeup(portal, self._pass_on)

    def offer_ack(self, place: LetterPlace) -> bool:
        """Queue it, unless the letter's block has ended. `ack` then raises why."""
        portal = self._portal
        if portal.is_over or portal.is_forked or self._reader.is_leaving:
            return False
        self._acknowledged.append(place)
        self._on_acknowledged.notify()
        return True

    def ack(self, place: LetterPlace) -> Steps[None]:
        return self._say(LetterVerdict(place, VerdictKind.ACK))

    def extend(self, place: LetterPlace) -> Steps[None]:
        verdict, portal = LetterVerdict(place, VerdictKind.EXTEND), self._portal
        if portal.is_over or self._reader.is_leaving or not portal.post(lambda: self._try(verdict)):
            yield from self._say(verdict)

    def retry(self, place: LetterPlace, after: float, reason: str | None) -> Steps[None]:
        return self._say(retry_verdict(place, after, reason), is_returned=after == 0)

    def release(self, place: LetterPlace) -> Steps[None]:
        return self._say(LetterVerdict(place, VerdictKind.UNSEEN), is_returned=True)

    def _say(self, verdict: LetterVerdict, *, is_returned: bool = False) -> Steps[None]:
        async def work() -> None:
            if is_returned:
                self._give_back()  # so that the letter comes before them again
            self._reader.settle(verdict)

        return self._portal.run(work)

    # The rest runs on the peer's thread, where another may have just closed the mailbox.

    def _try(self, verdict: LetterVerdict) -> None:
        with contextlib.suppress(BadInput):
            self._reader.settle(verdict)

    def _pass_on(self) -> None:
        self._on_acknowledged.arm()
        places = self._acknowledged[:]
        del self._acknowledged[: len(places)]
        with contextlib.suppress(BadInput):
            self._reader.acknowledge(places)


class IncomingLetters(OnDemandQueue[L]):
    """The letters that wait for the program."""

    def __init__(self, portal: Portal, mailbox: Mailbox, kind: type[L]) -> None:
        super().__init__(portal)
        self._mailbox = mailbox
        self._kind = kind
        self._freshness = trio.CancelScope()

    # The rest runs on the peer's thread.

    def give_back(self) -> None:
        """What the program never saw counts neither as delivered nor toward its pace."""
        self._freshness.cancel()
        if unseen := [each._place for each in self.clear()]:
            reader_of(self._mailbox).take_back(unseen)

    async def _fetch(self, most: int | None, iterating: bool) -> list[L]:
        reader = reader_of(self._mailbox)
        fetched = await take_from(self._mailbox, most, iterating=iterating)
        ahead, stale = reader.hand_over()
        self._give_back_at(stale)
        verdicts = OutgoingVerdicts(self._portal, reader, self.give_back)
        return as_letters(self._kind, fetched + ahead, verdicts)

    def _give_back_at(self, stale: float) -> None:
        async def wait() -> None:
            with freshness:
                await trio.sleep_until(stale)
                await trio.lowlevel.checkpoint_if_cancelled()
                self.give_back()

        self._freshness.cancel()
        freshness = self._freshness = trio.CancelScope()
        self._portal.start(wait)
