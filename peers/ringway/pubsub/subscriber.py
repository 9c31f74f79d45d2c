"""A peer's subscribing: it hands each publisher's calls to the subscription that they name."""

import trio

from ringway.directory import SETTLING, Directory, Lease
from ringway.permissions import Permission
from ringway.pubsub.intake import Intake
from ringway.pubsub.protocol import (
    ATTACH,
    FAREWELL,
    FEED,
    PUB,
    SUB,
    TAKEN,
    Attach,
    Farewell,
    Interest,
    Offer,
    Origin,
    Taken,
)
from ringway_overlay.access import Trust
from ringway_overlay.errors import BadInput, Denied, Error, TooLarge, Unavailable
from ringway_overlay.link import Calls, Closed, Contact, Left, Remote, Stream
from ringway_overlay.routing import Router
from ringway_overlay.tasks import jittered

# One publisher may feed them all, and its link must keep some streams free for calls.
MAX_SUBSCRIPTIONS = 1000

_RETRY = 0.25
_COST_PER_UNREAD = 0.1e-6


class Subscriber:
    def __init__(self, calls: Calls, router: Router, directory: Directory, trust: Trust) -> None:
        self.directory = directory
        self.trust = trust
        self._calls = calls
        self._router = router
        self._intakes: dict[int, Intake] = {}  # by the number of the subscription's lease
        self._leases: dict[int, Lease] = {}
        self._accepted_before = 0  # by subscriptions that have ended
        calls.serve_stream(FEED, self._on_feed)
        calls.serve(TAKEN, self._on_taken)
        calls.serve(FAREWELL, self._on_farewell)
        calls.on_left.append(self._on_left)
        trust.on_change.append(self._on_trust_change)

    @property
    def permission(self) -> Permission:
        return Permission.of(self.trust.require(), SUB)

    @property
    def events_received(self) -> int:
        return self._accepted_before + sum(each.accepted for each in self._intakes.values())

    def check_room(self) -> None:
        if len(self._intakes) >= MAX_SUBSCRIPTIONS:
            raise TooLarge(f"a peer has at most {MAX_SUBSCRIPTIONS:,} subscriptions")

    def add(self, lease: Lease, intake: Intake) -> None:
        self._intakes[lease.number], self._leases[lease.number] = intake, lease

    def remove(self, number: int, error: Error) -> None:
        if intake := self._intakes.pop(number, None):
            self._leases.pop(number).close()
            self._accepted_before += intake.accepted
            intake.close(error)

    def close(self) -> None:
        for number in list(self._intakes):
            self.remove(number, Closed())

    async def attach(self, publisher: Contact, number: int, interest: Interest) -> None:
        """Return once the publisher feeds a subscription, has no use for it, or has left."""
        while True:
            request = Attach(number, interest, self._router.patron())
            try:
                return await self._calls.call(publisher, ATTACH, request)
            except (Left, Denied, BadInput):
                return None
            except Unavailable:
                await trio.sleep(jittered(self._router.random, _RETRY))

    async def _on_feed(self, stream: Stream, offer: Offer) -> None:
        origin = Origin.of(stream.remote, offer.origin)
        await self._wait_out_lapse(offer.subscription)
        intake = self._intake_for(stream.remote, offer.subscription)
        if intake and offer.pattern in (None, intake.pattern.text):
            await intake.run_feed(stream, origin, self._permission_of(stream.remote))

    async def _wait_out_lapse(self, number: int) -> None:
        """A publisher can find a restored lease before we know of it, and `Missed` must go first.

        The wait is bounded, since a feed must also be able to reopen while the directory is away.
        """
        if (lease := self._leases.get(number)) and lease.may_have_lapsed:
            with trio.move_on_after(SETTLING):
                while lease.may_have_lapsed and not lease.is_closed:
                    await lease.changed.wait()

    async def _on_taken(self, publisher: Remote, request: Taken) -> None:
        if intake := self._intake_for(publisher, request.subscription):
            cost = intake.inbox.unread * _COST_PER_UNREAD
            self._calls.budgets.spend(publisher.chain.tenant, cost)
            await intake.inbox.wait_until_taken(publisher.id, request.seq)

    def _on_farewell(self, publisher: Remote, farewell: Farewell) -> None:
        if intake := self._intake_for(publisher, farewell.subscription):
            intake.on_farewell(Origin.of(publisher), publisher.chain.tenant, farewell)

    def _intake_for(self, publisher: Remote, number: int) -> Intake | None:
        if intake := self._intakes.get(number):
            self._permission_of(publisher).require_overlap(intake.pattern)
        return intake

    def _permission_of(self, publisher: Remote) -> Permission:
        return Permission.shown(publisher.chain, PUB, self._calls.budgets)

    def _on_trust_change(self) -> None:
        if lapse := self.trust.lapse:
            for number in list(self._intakes):
                self.remove(number, Denied(lapse))

    def _on_left(self, publisher: Remote) -> None:
        for intake in self._intakes.values():
            intake.on_left(Origin.of(publisher))
