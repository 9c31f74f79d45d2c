"""The workload of revocation, and the violations that it reports.

denied     a ticket was refused before anybody had begun to revoke it
unheard    `revoke` returned, with all in touch, before a host that admits clients knew;
           or some peer did not know even once all had healed
admitted   a ticket got in at a host that had heard of its revocation
went_on    its holder's subscription did not raise `Denied`, even once all had healed
"""

import contextlib
from dataclasses import dataclass, field

import trio

from ringway import Denied, Missed, Peer, Unavailable
from ringway.inspection import Internals
from ringway.testing.timeline import Span, during
from ringway_overlay.access import GrantId, Ticket
from ringway_overlay.tasks import for_each
from ringway_tools.lab.checker import until
from ringway_tools.lab.nemesis.run import NemesisTest
from ringway_tools.lab.revocation import through
from ringway_tools.rows import Row

_SUBJECT = "jobs.b"
_RIGHTS = [f"sub:{_SUBJECT}"]
_TRIES = 4  # of revoked tickets, before the next is issued
_MEAN_THINK_TIME = 0.8
_RETRY_INTERVAL = 0.5
_SPREAD_TIMEOUT = 30.0  # after healing, for every peer to hear of a revocation


@dataclass
class _IssuedTicket:
    ticket: str
    issuer: Peer
    is_revoking: bool = False  # `revoke` has been called
    is_revoked: bool = False  # and has returned
    is_known: bool = False  # to every host, up or down, as revoked
    readers: int = 0
    grant: GrantId = field(init=False)

    def __post_init__(self) -> None:
        self.grant = Ticket.parse(self.ticket).chain.id

    def is_heard_by(self, peer: Peer) -> bool:
        return self.grant in Internals(peer).trust.revoked


class RevocationWorkload:
    """Tickets are issued, used, revoked, and tried again by new clients."""

    def __init__(self, test: NemesisTest) -> None:
        self._test = test
        self._checker = test.checker
        self._issued: list[_IssuedTicket] = []
        self._outages: list[Span] = []
        self._succeeded = self._refusals = 0
        test.anomalies.on_outage.append(lambda _: during(Span(), self._outages))
        test.anomalies.on_disturbance.append(lambda: during(Span(), self._outages))

    async def setup(self) -> None:
        """Tickets are issued as the run goes."""

    async def run(self) -> None:
        """A try has succeeded if it got an answer: in or out."""
        test = self._test
        while test.generator.take():
            issuer = await test.nodes.anyone(test.random)
            self._issued.append(new := _IssuedTicket(issuer.invite(_RIGHTS), issuer))
            await self._count_try(new)
            while not new.is_revoked and await self._take_next():
                with self._checker.attempt("revoking"):
                    await self._revoke(new)
                self._succeeded += new.is_revoked
            for _ in range(_TRIES):
                if await self._take_next():
                    await self._count_try(test.random.choice([new, *self._issued]))

    async def final(self) -> None:
        await for_each(self._issued, self._check_finally)

    def check(self) -> tuple[int, Row]:
        return self._succeeded, {"refusals": self._refusals}

    async def _take_next(self) -> bool:
        await self._test.generator.think(_MEAN_THINK_TIME)
        return self._test.generator.take()

    async def _revoke(self, issued: _IssuedTicket) -> None:
        async def revoke(issuer: Peer) -> None:
            issued.is_revoking, call = True, Span()
            await issuer.revoke(issued.ticket)
            issued.is_revoked = True
            if self._test.anomalies.absent > 1 or any(map(call.overlaps, self._outages)):
                return  # some hosts may have been out of reach
            for host in nodes.hosts:
                if Internals(host).trust.admits_clients and not issued.is_heard_by(host):
                    self._fault("unheard", issued, f"was unknown to {host.id.short}")

        nodes = self._test.nodes
        await self._test.swarm.run(await nodes.living(issued.issuer), revoke)

    async def _count_try(self, tried: _IssuedTicket) -> None:
        if await self._try(tried):
            self._succeeded += 1

    async def _try(self, tried: _IssuedTicket) -> bool:
        """Have a new client show it to any host. Return whether that answered."""
        test, hosts = self._test, [each for each in self._test.nodes.everyone if each.addresses]
        tried.is_known = is_known = tried.is_known or all(map(tried.is_heard_by, hosts))
        host = test.random.choice(test.nodes.hosts or hosts)
        has_heard = tried.is_heard_by(host)
        with self._checker.attempt("joining"):
            try:
                guest = await test.swarm.client(through(host, tried.ticket))
            except Denied as refusal:
                self._refusals += is_known or has_heard
                if not tried.is_revoking:
                    self._fault("denied", tried, f"was refused: {refusal}")
                return True
            if is_known or (has_heard and test.nodes.is_up(host)):
                self._fault("admitted", tried, f"got in at {host.id.short}")
            test.background.start_soon(self._read, tried, guest)
            return True
        return False

    async def _read(self, held: _IssuedTicket, guest: Peer) -> None:
        held.readers += 1
        try:
            while True:
                with contextlib.suppress(Missed, Unavailable):
                    async with guest.subscribe(_SUBJECT) as events:
                        async for _ in events:
                            pass
                await trio.sleep(_RETRY_INTERVAL)
        except Denied as refusal:
            if not held.is_revoking:
                self._fault("denied", held, f"was refused: {refusal}")
        held.readers -= 1
        await self._test.swarm.kill(guest)

    async def _check_finally(self, revoked: _IssuedTicket) -> None:
        peers = self._test.nodes.peers
        if not revoked.is_revoked:
            with self._checker.insist("the last revocation"):
                await self._revoke(revoked)
        with trio.move_on_after(_SPREAD_TIMEOUT):
            await until(lambda: not revoked.readers and all(map(revoked.is_heard_by, peers)))
        if revoked.readers:
            self._fault("went_on", revoked, "still had a subscription")
        if unaware := [peer.id.short for peer in peers if not revoked.is_heard_by(peer)]:
            self._fault("unheard", revoked, f"was unknown to {', '.join(unaware)}")
        revoked.is_known = True
        if not await self._try(revoked):
            self._fault("unavailable", revoked, "got no answer")

    def _fault(self, kind: str, subject: _IssuedTicket, what: str) -> None:
        when = f"at {trio.current_time():.3f} s"
        self._checker.note(kind, f"{when}, the capability {subject.grant.hex()[:8]} {what}")
