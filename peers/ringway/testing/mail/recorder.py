"""Using mailboxes on a test's behalf, and keeping the history of it."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

import trio

from ringway.content import Selector
from ringway.mailbox import Mailbox, MailboxStatus
from ringway.peer import Peer
from ringway.testing.deliveries import Deliveries
from ringway.testing.mail.record import Arrival, Box
from ringway.testing.mail.verdict import Verdict, judge
from ringway.testing.moments import Moment, Span, during, now


class Mail(Deliveries):
    """Create mailboxes, publish, flush and read through this, and ask for its `audit`.

    The same events may go to subscriptions, for `verdict` to judge. Calls on mailboxes raise their
    errors.
    """

    def __init__(self) -> None:
        super().__init__()
        self._boxes: dict[str, Box] = {}
        self._disturbances: list[Span] = []

    async def create(
        self, peer: Peer, name: str, pattern: str, where: str | None = None, **limits: Any
    ) -> None:
        """With no `max_age`: an event that expires counts as lost."""
        box = self._boxes.setdefault(name, Box(name, Selector.parse(pattern, where), now()))
        await peer.create_mailbox(name, pattern, where, **limits)
        box.created = min(box.created, now())

    @contextlib.asynccontextmanager
    async def reading(
        self, peer: Peer, name: str, *, dead: bool = False
    ) -> AsyncIterator["RecordedMailbox"]:
        box = self._boxes[name]
        with during(Span(), [] if dead else box.readings):
            async with peer.mailbox(name, dead=dead) as mailbox:
                yield (recorded := RecordedMailbox(mailbox, box, dead))
                await recorded.flush()

    async def status(self, peer: Peer, name: str) -> MailboxStatus:
        status = await peer.mailbox(name).status()
        self._boxes[name].backlog = status.backlog
        return status

    def disturbance(self) -> contextlib.AbstractContextManager[None]:
        """Around a time when a mailbox may have two stewards, or lack what a quorum stored."""
        return during(Span(), self._disturbances)

    def audit(self, *, faultless: bool = False) -> Verdict:
        """First drain each mailbox and its dead letters, and ask for its `status`.

        In a `faultless` run, an event comes again only if its reader retries it.
        """
        return judge(self._boxes.values(), self._record, self._disturbances, faultless)


class RecordedMailbox:
    """One task's reader. `ack` and `retry` take what `receive` returned."""

    def __init__(self, mailbox: Mailbox, box: Box, dead: bool) -> None:
        self._mailbox = mailbox
        self._box = box
        self._dead = dead
        self._asked: Moment | None = None  # a wait that is cancelled leaves its fetch running
        self._unflushed: list[Arrival] = []

    async def receive(self) -> Arrival:
        self._asked = self._asked or now()
        letter = await self._mailbox.receive()
        arrival = Arrival(began=self._asked, ended=now(), letter=letter, is_dead=self._dead)
        self._box.arrivals.append(arrival)
        self._asked = None
        return arrival

    async def ack(self, arrival: Arrival) -> None:
        arrival.is_acknowledged = True
        self._unflushed.append(arrival)
        await arrival.letter.ack()

    async def retry(self, arrival: Arrival, after: float = 0) -> None:
        arrival.is_retried = True
        await arrival.letter.retry(after)

    async def flush(self) -> None:
        await self._mailbox.flush()
        while self._unflushed:
            self._unflushed.pop().flushed = trio.current_time()
