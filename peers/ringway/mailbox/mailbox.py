"""A mailbox, as a program holds it."""

import math
from dataclasses import dataclass
from types import TracebackType
from typing import Self

import trio

from ringway.content import check_name
from ringway.mailbox.definition import Limits
from ringway.mailbox.letter import Letter
from ringway.mailbox.mailboxes import Mailboxes
from ringway.mailbox.protocol import DEAD, QUEUE
from ringway.mailbox.reader import Reader
from ringway.pubsub.validation import MAX_EVENTS
from ringway_overlay.errors import BadInput
from ringway_overlay.tasks import EndpointClosed

_HURRIED = 3.0
_NOT_ENTERED = "a mailbox can be read only inside its `async with` block"


@dataclass(frozen=True)
class MailboxStatus:
    name: str
    pattern: str
    where: str | None
    backlog: int  # events that are not acknowledged, dead letters aside
    in_flight: int  # those of them that readers have now, or have put off
    dead: int
    expired: int  # events that were ever dropped for their age
    bytes: int
    oldest: float | None  # for how many seconds the first of the backlog has waited
    max_events: int | None
    max_bytes: int
    max_age: float | None
    ack_timeout: float
    max_deliveries: int
    creator: str  # the name on its invitation
    scopes: list[list[str]]  # its creator's `sub:` rights: it takes only what fits one of each list
    suspended: str | None  # how its creator's capability has ended, if it has


class Mailbox:
    """Inside its `async with`, a reader. Leaving gives back the events that are unacknowledged."""

    def __init__(self, mailboxes: Mailboxes, name: str, dead: bool) -> None:
        self.name = check_name(name)
        self._mailboxes = mailboxes
        self._lane = DEAD if dead else QUEUE
        self._reader: Reader | None = None
        self._is_entered = False

    async def __aenter__(self) -> Self:
        if self._reader and not self._reader.is_leaving:
            raise BadInput("this mailbox is already entered")
        self._reader = await self._mailboxes.open(self.name, self._lane)
        self._is_entered = True
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._is_entered = False
        (reader := reader_of(self)).leave()
        if isinstance(error, Exception | SystemExit | None):
            await reader.has_left.wait()
        elif isinstance(error, KeyboardInterrupt):
            with trio.move_on_after(_HURRIED):
                await reader.has_left.wait()
        if isinstance(error, SystemExit | None):
            await reader.flush()

    async def receive(self) -> Letter:
        """The next event. Cancelling the wait loses nothing."""
        return (await self._take(None))[0]

    async def receive_many(self, most: int = MAX_EVENTS) -> list[Letter]:
        """At least one event. The `ack_timeout` of all of them starts now."""
        return await self._take(min(check_most(most), MAX_EVENTS))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Letter:
        if not (letters := await self._take_unless_left(None)):
            raise StopAsyncIteration
        return letters[0]

    async def flush(self) -> None:
        """Wait until the acknowledgements so far are stored at a quorum, or raise."""
        await trio.lowlevel.checkpoint()
        await reader_of(self).flush()

    async def status(self) -> MailboxStatus:
        """It need not be entered for this."""
        status = await self._mailboxes.status(self.name)
        interest, limits = status.address.interest, status.limits
        return MailboxStatus(
            *(self.name, interest.pattern, interest.where),
            *(status.backlog, status.in_flight, status.dead, status.expired),
            bytes=status.size,
            oldest=status.oldest,
            max_events=None if limits.max_events == Limits().max_events else limits.max_events,
            max_bytes=limits.max_bytes,
            max_age=None if limits.max_age == math.inf else limits.max_age,
            ack_timeout=limits.ack_timeout,
            max_deliveries=limits.max_deliveries,
            creator=status.creator,
            scopes=[list(scopes) for scopes in status.address.limiting],
            suspended=status.suspended,
        )

    def __repr__(self) -> str:
        return f"<Mailbox {self.name}{', its dead letters' if self._lane == DEAD else ''}>"

    async def _take(self, most: int | None) -> list[Letter]:
        if not (letters := await self._take_unless_left(most)):
            raise BadInput(_NOT_ENTERED)
        return letters

    async def _take_unless_left(self, most: int | None) -> list[Letter]:
        if not (letters := await reader_of(self).take(most)) and self._is_entered:
            raise EndpointClosed  # it was the peer that ended its reader
        return letters


def reader_of(mailbox: Mailbox) -> Reader:
    if not mailbox._reader:
        raise BadInput(_NOT_ENTERED)
    return mailbox._reader


def check_most(most: int) -> int:
    if type(most) is not int or most < 1:
        raise BadInput(f"most is a number of events, from 1, not {most!r}")
    return most
