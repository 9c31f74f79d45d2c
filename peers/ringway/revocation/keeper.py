"""A host's part in revocation: recording it, enforcing it, and telling its clients."""

import contextlib
import itertools
import logging
import math
from typing import NoReturn

import trio

from ringway.placement import Elsewhere
from ringway.revocation.protocol import (
    EXPIRED,
    HOLD,
    IN_USE,
    RETENTION,
    REVOKE,
    REVOKED,
    Cursor,
    News,
)
from ringway.revocation.quota import Quotas
from ringway.revocation.revoker import Revoker
from ringway.service import HostContext
from ringway.store.hosting import Bulletin, Flights, Posting, Service
from ringway.store.hosting.bulletin import BROADCAST_PATIENCE
from ringway.store.shard import Change
from ringway.store.shard.records import MAX_TTL
from ringway_overlay.access import SKEW_ALLOWANCE, GrantId, Revocation
from ringway_overlay.errors import Denied, Error, Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Remote
from ringway_overlay.routing.hedging import first_answer
from ringway_overlay.tasks import jittered
from ringway_overlay.world import DiskFailure, Signal

_PAGE = 4096
_MAX_LISTED = 4 << 20  # bytes of chains
_PAUSE = 1.0
_AT_ONCE = 3
_COST_OF_A_REMINDER = 0.1  # seconds, since it takes every host's time

_log = logging.getLogger("ringway")


class Keeper:
    def __init__(self, context: HostContext, service: Service, revoker: Revoker) -> None:
        self._revoker = revoker
        self._endpoint = context.endpoint
        self._budgets = context.budgets
        self._trust = context.trust
        self._service = service
        self._router = context.router
        self._bulletin = Bulletin(service.site, "revocations", self._learn)
        self._bulletin.on_news = service.informing.monger.repeat
        self._posting: Flights[GrantId | None, None] = Flights(service.site.start)
        self._quotas = Quotas()
        # As against only remembered, or heard of. Each has the time by which its broadcast is over.
        self._posted: dict[GrantId, float] = {}
        self._verified: set[Id] = set()  # a broadcast entry comes again from our replica
        self._epoch = self._router.random.getrandbits(48)
        self._changed = Signal.among(self._trust.on_change)
        context.rpc.serve(REVOKE, self._on_revoke)
        context.rpc.serve(REVOKED, self._on_follow)
        context.rpc.serve(IN_USE, self._on_list)

    async def run(self) -> NoReturn:
        await self._open_to_clients()
        while True:
            await self._service.site.shelf.storage.database.failed.wait()
            await self._ask_around()
            await trio.sleep(HOLD)

    async def _ask_around(self) -> None:
        """A disk that cannot take the bulletin must not keep us from enforcing it."""
        with contextlib.suppress(Error):
            neighbours = self._router.geometry.neighbours
            await first_answer(neighbours, self._revoker.learn_from, at_once=_AT_ONCE)

    async def _open_to_clients(self) -> None:
        """Only once we know whom to refuse."""
        router, informing = self._router, self._service.informing
        await informing.wait_for_bulletins()
        if not informing.has_copied_bulletins and not router.newcomer:
            with trio.move_on_after(_PAUSE):
                await self._ask_around()
        elif not informing.has_copied_bulletins:
            _log.warning(
                "this host has no state, and none of the hosts that it knows of answers. It admits "
                "no client until one does, as it cannot know which capabilities are revoked. "
                "If they are gone for good, restart it from the same state folder"
            )
            while not await informing.copy_bulletins():
                await router.neighbourhood.changed.wait_at_most(jittered(router.random, _PAUSE))
        while not self._trust.admits_clients:
            try:
                await self._bulletin.refresh()
                self._trust.admits_clients_from = trio.current_time()
            except Unavailable:
                await trio.sleep(jittered(router.random, _PAUSE))

    def _learn(self, entries: list[Posting]) -> None:
        revoked = {}
        for _, value in entries:
            if (digest := Id.of(value)) in self._verified:
                continue
            with contextlib.suppress(Denied):
                revocation = Revocation.verify(self._trust.chain.root, value)
                self._verified.add(digest)
                self._quotas.charge(revocation)
                revoked[revocation.target.id] = revocation.target.expires
        for grant in revoked:
            self._posted.setdefault(grant, trio.current_time() + BROADCAST_PATIENCE)
        for grant in sorted(revoked.keys() - self._trust.revoked.keys()):
            _log.info("the capability %s is revoked", grant.hex())
        self._trust.revoke(revoked)

    async def _on_revoke(self, caller: Remote, signed: bytes) -> Elsewhere | None:
        """The signature is its authority, whoever brings it."""
        revocation, now = Revocation.verify(self._trust.chain.root, signed), self._trust.wall_time()
        target = revocation.target
        ttl = None if target.expires is None else min(target.expires + RETENTION - now, MAX_TTL)
        # A client's must stay in its quota for long, as every peer keeps the id until it restarts.
        if target.has_expired(
            now if revocation.signer.tenant else now - RETENTION + SKEW_ALLOWANCE
        ):
            return EXPIRED
        if broadcasts := [self._posted[grant] for grant in target.ids if grant in self._posted]:
            await trio.sleep_until(min(broadcasts))  # the caller may have asked another host first
            self._budgets.spend(caller.chain.tenant, _COST_OF_A_REMINDER)
            await self._posting.join(None, self._bulletin.remind)  # we may have been cut off then
        else:
            self._quotas.check(revocation, now)
            self._quotas.charge(revocation)
            change = Change(target.id.hex(), bytes(revocation), ttl=ttl)
            try:
                await self._posting.join(target.id, lambda: self._bulletin.post([change]))
            except DiskFailure as failure:
                self._trust.revoke({target.id: target.expires})
                return Elsewhere(str(failure), tuple(self._router.known_hosts()), final=True)
            self._posted[target.id] = -math.inf
        if self._router.cut_off:
            return Elsewhere("only a host that has lost contact with all the others has it so far")
        return None

    async def _on_follow(self, _: Remote, cursor: Cursor | None) -> News:
        revoked, position = self._trust.revoked, 0
        if cursor and cursor.epoch == self._epoch:
            position = min(cursor.position, len(revoked))
            if position == len(revoked):
                await self._changed.wait_at_most(HOLD)
        page = dict(itertools.islice(revoked.items(), position, position + _PAGE))
        position += len(page)
        return News(page, Cursor(self._epoch, position), more=position < len(revoked))

    def _on_list(self, *_: object) -> list[bytes]:
        shown = [self._trust.chain, *(remote.chain for remote in self._endpoint.remotes())]
        chains = (chain.invitations() for chain in shown)
        encoded = list({each[-1].id: bytes(each[-1]) for each in chains if each}.values())
        sizes = itertools.accumulate(map(len, encoded))
        return [chain for chain, size in zip(encoded, sizes, strict=True) if size <= _MAX_LISTED]
