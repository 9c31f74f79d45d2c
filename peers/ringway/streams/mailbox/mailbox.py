"""A mailbox, as a program holds it."""

import math
from dataclasses import dataclass
from types import TracebackType
from typing import Self

import trio

from ringway.content import check_name
from ringway.pubsub.validation import MAX_EVENTS
from ringway.streams.commands import (
    EventPage,
    MailboxState,
    Outcome,
    Peek,
    Purge,
    ReadMailboxState,
    Requeue,
)
from ringway.streams.definition import DEFAULT_ACK_TIMEOUT, MAILBOX, UNLIMITED, Ref
from ringway.streams.group import StreamGroupClient
from ringway.streams.mailbox.letter import Fetched, Letter, StoredLetter, as_letters
from ringway.streams.mailbox.reader import Reader, Readers
from ringway_overlay.errors import BadInput
from ringway_overlay.tasks import EndpointClosed

_HURRIED = 3.0
_NOT_ENTERED = "a mailbox can be read only inside its `async with` block"


@dataclass(frozen=True)
class MailboxStatus:
    name: str
    pattern: str
    where: str | None
    stream: str | None  # that it is fed from
    backlog: int  # events that are not acknowledged, dead letters aside
    in_flight: int  # those of them that readers have now
    delayed: int  # and those that wait for their time
    dead: int
    expired: int  # events that were ever dropped for their age
    bytes: int
    oldest: float | None  # for how many seconds the first of the backlog has waited
    max_events: int | None
    max_bytes: int
    max_age: float | None
    ack_timeout: float
    extends: bool  # none was set, so a live reader's letters are extended by themselves
    max_deliveries: int
    creator: str  # the name on its invitation
    scopes: list[list[str]]  # its creator's `sub:` rights: it takes only what fits one of each list
    suspended: str | None  # how its creator's capability has ended, if it has


class Mailbox:
    """Inside its `async with`, a reader. Leaving gives back the events that are unacknowledged."""

    def __init__(self, readers: Readers, name: str, dead: bool) -> None:
        self.name = check_name(name)
        self._readers, self._client, self._dead = readers, readers.client, bool(dead)
        self._reader: Reader | None = None
        self._is_entered = False

    async def __aenter__(self) -> Self:
        if self._reader and not self._reader.is_leaving:
            raise BadInput("this mailbox is already entered")
        self._reader = await self._readers.open(self.name, dead=self._dead)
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
        """The next event. It waits through an outage, and cancelling the wait loses nothing."""
        return (await self._take(None))[0]

    async def receive_many(self, most: int = MAX_EVENTS) -> list[Letter]:
        """At least one event. The `ack_timeout` of all of them starts now."""
        return await self._take(check_most(most))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Letter:
        return (await self._take(None, iterating=True))[0]

    async def flush(self) -> None:
        """Wait until the acknowledgements so far are stored at a quorum, or raise."""
        await trio.lowlevel.checkpoint()
        await reader_of(self).flush()

    # It need not be entered for the rest.

    async def peek(self, most: int = 10) -> list[StoredLetter]:
        """The oldest letters that no reader has, delayed ones too. None counts as delivered."""
        check_most(most)
        (group, ref), letters = await self._find(), list[StoredLetter]()
        start: int | None = 0
        while start is not None and len(letters) < most:
            question = Peek(ref, self._dead, start, min(most - len(letters), MAX_EVENTS))
            page = await group.request(question, EventPage)
            for batch, each in zip(page.batches, await group.contents(page.batches), strict=True):
                note, origin = batch.note, batch.origin
                if each:
                    fields = each.subject, each.attributes, each.data, origin.id, origin.name
                    deliveries, reason = note.deliveries, note.reason
                    letters.append(
                        StoredLetter(*fields, each.seq, deliveries=deliveries, reason=reason)
                    )
            start = page.next
        return letters

    async def requeue(self) -> int:
        """Give each dead letter that no reader has all its deliveries again. Return how many."""
        (group, ref), count, step = await self._find(), 0, Outcome(0, 0)
        while step.next is not None:
            step = await group.request(Requeue(ref, step.next), Outcome, is_command=True)
            count += step.count
        return count

    async def purge(self) -> int:
        """Delete the backlog, or the dead letters, but for what readers have. Return how many."""
        (group, ref), count, step = await self._find(), 0, None
        while not step or step.count:
            command = Purge(ref, self._dead, step.next if step else None)
            step = await group.request(command, Outcome, is_command=True)
            count += step.count
        return count

    async def status(self) -> MailboxStatus:
        found = await self._client.find(MAILBOX, self.name)
        settings, limits = found.settings, found.settings.limits
        interest, group = settings.address.interest, self._client.group(settings.home)
        state = await group.request(ReadMailboxState(settings.ref), MailboxState)
        return MailboxStatus(
            *(self.name, interest.pattern, interest.where),
            settings.source.name if settings.source else None,
            *(state.backlog, state.in_flight, state.delayed, state.dead, state.expired),
            bytes=state.size,
            oldest=None if state.oldest is None else state.oldest / 1000,
            max_events=None if limits.max_events == UNLIMITED else limits.max_events,
            max_bytes=limits.max_bytes,
            max_age=None if limits.max_age == math.inf else limits.max_age,
            ack_timeout=limits.ack_timeout or DEFAULT_ACK_TIMEOUT,
            extends=limits.ack_timeout is None,
            max_deliveries=limits.max_deliveries,
            creator=found.creator,
            scopes=[list(scopes) for scopes in settings.address.limiting],
            suspended=found.suspension,
        )

    def __repr__(self) -> str:
        return f"<Mailbox {self.name}{', its dead letters' if self._dead else ''}>"

    async def _find(self) -> tuple[StreamGroupClient, Ref]:
        settings = (await self._client.find(MAILBOX, self.name)).settings
        return self._client.group(settings.home), settings.ref

    async def _take(self, most: int | None, *, iterating: bool = False) -> list[Letter]:
        reader = reader_of(self)
        return as_letters(Letter, await take_from(self, most, iterating=iterating), reader)


async def take_from(mailbox: Mailbox, most: int | None, *, iterating: bool) -> list[Fetched]:
    """At least one letter. With no `most`, exactly one."""
    if fetched := await reader_of(mailbox).take(most and min(most, MAX_EVENTS)):
        return fetched
    if mailbox._is_entered:
        raise EndpointClosed  # it was the peer that ended its reader
    raise StopAsyncIteration if iterating else BadInput(_NOT_ENTERED)


def reader_of(mailbox: Mailbox) -> Reader:
    if not mailbox._reader:
        raise BadInput(_NOT_ENTERED)
    return mailbox._reader


def check_most(most: int) -> int:
    if type(most) is not int or most < 1:
        raise BadInput(f"most is a number of events, from 1, not {most!r}")
    return most
