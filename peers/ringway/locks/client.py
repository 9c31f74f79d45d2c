"""A peer's session with the locks' group: its claims, and the one heartbeat that renews them all.

A claim is a lease. The group counts its ttl from when a heartbeat is applied, and the holder counts
a little less from before it sent that heartbeat, on a clock that includes any suspension. So the
holder gives a lock up before the group can grant it to another.
"""

import contextlib
import functools
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, cast

import trio

from ringway.locks.protocol import (
    LOCK,
    LOCKS,
    MAX_CLAIMS,
    SESSION_SIZE,
    Acquire,
    AwaitGrant,
    ClaimMode,
    ClaimRefused,
    ClaimState,
    ClaimTerms,
    NoClaim,
    Relinquish,
    Renew,
)
from ringway.metadata import Metadata
from ringway.permissions import Permission
from ringway.raft import GroupClient
from ringway.service import PeerContext
from ringway_overlay.errors import BadInput, Error, OutcomeUnknown, TooLarge, Unavailable
from ringway_overlay.tasks import Signal

_HEARTBEATS_PER_TTL = 4  # so that a lock outlasts a leader's crash, or its disk's stall
_HOLDER_SHARE = 0.95  # of a ttl. The rest allows for clocks that run at different rates
_RETRY_DELAY = 0.1  # after a heartbeat that was refused at once
_RELEASE_TIMEOUT = 5.0  # for which a peer that is closing waits for its releases

_ACQUIRED, _GRANT = cast(Any, ClaimState | ClaimRefused), cast(Any, ClaimState | NoClaim)


class Locked(Error):
    """A lock or a semaphore is taken, and the caller would not wait."""


_REFUSALS = {"taken": Locked, "mismatch": BadInput, "limit": TooLarge}


@dataclass(eq=False)
class Claim:
    number: int
    terms: ClaimTerms
    renewed_at: float  # our uptime before the last request that the group has confirmed
    epoch: int | None = None  # in which the group took it, once it has
    fence: int = 0  # once the program has been given the lock
    arrival: int = 0
    lost: str | None = None  # why
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)  # which ends with the lease

    @property
    def valid_until(self) -> float:
        return self.renewed_at + _HOLDER_SHARE * self.terms.ttl / 1000


class LockSession:
    def __init__(self, context: PeerContext, metadata: Metadata) -> None:
        self.context = context
        self._metadata = metadata
        self._id = context.world.secret(SESSION_SIZE)
        self._group: GroupClient | None = None
        self._claims: dict[int, Claim] = {}
        self._next_claim = 0
        self._is_beating = False
        self._heartbeat_due = math.inf  # by our uptime
        self._claimed = Signal()
        self._releasing = Counter[str]()
        self._released = Signal()

    async def group(self, name: str | None, *, create: bool = True) -> GroupClient | None:
        """The locks' group, for a caller that has the right to this name."""
        chain = self.context.trust.require()
        if name is not None:
            Permission.of(chain, LOCK).require_name(name)
        if not self._group:
            group = self._metadata.clients.of(LOCKS.name, "the locks' group")
            if await self._metadata.open(group, create=LOCKS.voters if create else None):
                self._group = group
        return self._group

    async def acquire(self, terms: ClaimTerms, *, wait: bool) -> Claim:
        """If it fails or is cancelled, whatever it has claimed is given up in the background."""
        group = await self.group(terms.name)
        assert group, "it was created"
        await self.wait_until_released(terms.name)
        while True:
            claim = self._new_claim(terms)
            try:
                if await self._wait_for_grant(group, claim, wait=wait):
                    return claim
            except OutcomeUnknown as error:
                self.release(claim)
                raise Unavailable(f"{terms.name} was not acquired: {error.__cause__}") from None
            except BaseException:
                self.release(claim)
                raise
            self.release(claim)
            if terms.mode is ClaimMode.BARRIER:
                raise OutcomeUnknown(
                    f"this peer was out of touch with the barrier {terms.name} for too long, and "
                    "may or may not have been counted"
                )

    def is_held(self, claim: Claim) -> bool:
        if not claim.lost and self.context.world.uptime() >= claim.valid_until:
            self._lose(
                claim, f"it could not be renewed within its ttl of {claim.terms.ttl / 1000:g} s"
            )
        return claim.number in self._claims and not claim.lost and not self.context.is_closed

    def release(self, claim: Claim) -> None:
        async def send(group: GroupClient) -> None:
            try:
                with contextlib.suppress(Error):  # the next heartbeat, or the lack of one, ends it
                    await group.command(Relinquish(self._id, claim.number), type(None))
            finally:
                self._releasing -= Counter([claim.terms.name])
                self._released.notify()

        if self._claims.pop(claim.number, None) and self._group and not self.context.is_closed:
            self._releasing[claim.terms.name] += 1
            self.context.start(functools.partial(send, self._group))

    async def wait_until_released(self, name: str) -> None:
        while name in self._releasing:
            await self._released.wait()

    async def finish(self) -> None:
        for claim in list(self._claims.values()):
            self._lose(claim, "its peer has closed")
            self.release(claim)
        with trio.move_on_after(_RELEASE_TIMEOUT):
            while self._releasing:
                await self._released.wait()

    def _new_claim(self, terms: ClaimTerms) -> Claim:
        self.context.require_open()
        if len(self._claims) >= MAX_CLAIMS:
            raise TooLarge(f"a peer holds or waits for at most {MAX_CLAIMS:,} locks")
        claim = Claim(self._next_claim, terms, self.context.world.uptime())
        self._claims[claim.number], self._next_claim = claim, claim.number + 1
        if not self._is_beating:
            self._is_beating = True
            self.context.start(self._keep_beating)
        elif _next_heartbeat(claim) < self._heartbeat_due:
            self._claimed.notify()
        return claim

    async def _wait_for_grant(self, group: GroupClient, claim: Claim, *, wait: bool) -> bool:
        """False if the claim has expired, in which case the program never had the lock."""
        state = await group.command(Acquire(self._id, claim.number, claim.terms, wait), _ACQUIRED)
        if isinstance(state, ClaimRefused):
            del self._claims[claim.number]
            raise _REFUSALS[state.kind](state.reason)
        claim.epoch = group.epoch
        if not state.fence:
            question = AwaitGrant(self.context.me.id, self._id, claim.number)
            if isinstance(state := await group.ask(question, _GRANT, is_wait=True), NoClaim):
                return False
        claim.arrival, uptime = state.arrival, self.context.world.uptime
        if claim.terms.mode is ClaimMode.BARRIER:
            return True
        if uptime() > (claim.renewed_at + claim.valid_until) / 2:  # the grant was slow to come
            await self._beat(group)
        if claim.lost or uptime() >= claim.valid_until:
            if claim.lost:
                return False
            raise Unavailable(f"the ttl of {claim.terms.name} is shorter than a round trip")
        claim.fence = state.fence
        self._set_deadline(claim)
        return True

    async def _keep_beating(self) -> None:
        uptime = self.context.world.uptime
        while live := [each for each in self._claims.values() if not each.lost]:
            self._heartbeat_due = min(map(_next_heartbeat, live))
            if (pause := self._heartbeat_due - uptime()) > 0:
                await self._claimed.wait_at_most(pause + 0.001)
                continue
            try:
                assert self._group, "a claim was made"
                await self._beat(self._group)
            except Error:
                await trio.sleep(_RETRY_DELAY)
        self._is_beating = False

    async def _beat(self, group: GroupClient) -> None:
        """A lock that has lapsed is not renewed, though the group may still have it."""
        claims = [
            c for c in self._claims.values() if not c.lost and (not c.fence or self.is_held(c))
        ]
        taken, sent_at = [c for c in claims if c.epoch is not None], self.context.world.uptime()
        heartbeat = Renew(self._id, [each.number for each in claims], self._next_claim)
        missing = set(await group.command(heartbeat, list[int]))
        for claim in taken:
            if claim.epoch != group.epoch:
                self._lose(claim, "the locks' group has been recovered since it was granted")
            elif claim.number in missing:
                self._lose(claim, "the group has expired it")
            elif not claim.fence or self.is_held(claim):
                claim.renewed_at = max(claim.renewed_at, sent_at)
                self._set_deadline(claim)
        if len(taken) < len(claims):  # or it would be due again at once
            await trio.sleep(_RETRY_DELAY)

    def _set_deadline(self, claim: Claim) -> None:
        left = claim.valid_until - self.context.world.uptime()
        claim.scope.deadline = trio.current_time() + left if claim.fence else math.inf

    def _lose(self, claim: Claim, reason: str) -> None:
        claim.lost = claim.lost or reason
        claim.scope.cancel()


def _next_heartbeat(claim: Claim) -> float:
    return claim.renewed_at + claim.terms.ttl / 1000 / _HEARTBEATS_PER_TTL
