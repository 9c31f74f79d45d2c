"""Whom a host gossips with.

An epidemic needs partners that are spread evenly over all hosts, and a routing table is not: CAN's
is local, and Kademlia's favours the old. A new partner for each message would cost a lookup and a
handshake. So each host introduces itself to a few random ones, and keeps them. Partnership is
mutual: a newcomer is told rumours too, and so is a host that few lookups end near.
"""

import contextlib
from typing import NoReturn

import trio

from ringway.store.gossip.protocol import MEET
from ringway_overlay.errors import Unavailable
from ringway_overlay.identity import BITS, Id
from ringway_overlay.link import Contact
from ringway_overlay.routing import HostRouter
from ringway_overlay.routing.messages import HOSTS
from ringway_overlay.rpc import Rpc

INTRODUCTIONS = 8  # that a host makes. It receives as many, on average
USUAL_PARTNERS = 2 * INTRODUCTIONS
MAX_PARTNERS = 3 * INTRODUCTIONS

_INTRODUCTION_INTERVAL = 1.0  # on average, while introductions are still to be made
_REVIEW_INTERVAL = 10.0  # on average, between checks for dead partners and new neighbours


class Partners:
    """A host's random, lasting sample of the other hosts."""

    def __init__(self, rpc: Rpc, router: HostRouter) -> None:
        self._router = router
        self._partners: dict[Id, Contact] = {}  # oldest first
        self._owed = INTRODUCTIONS
        self._rota: list[Id] = []
        rpc.serve(MEET, lambda host, _: self._add(host.contact))

    @property
    def settled(self) -> bool:
        """Whether this host has made all the introductions that it means to."""
        return not self._owed

    def all(self) -> list[Contact]:
        """The live partners, plus the routing table if they are few or the network is small."""
        router = self._router
        known = {host.id: host for host in router.geometry.contacts()} | self._partners
        known.pop(router.geometry.me.id, None)
        if len(known) > USUAL_PARTNERS and len(self._partners) >= INTRODUCTIONS:
            known = self._partners
        return [host for host in known.values() if not router.is_dead(host.id)]

    def next(self, count: int = 1) -> list[Contact]:
        """Partners take turns, in a random order, so that none hears a rumour from us twice."""
        partners = {host.id: host for host in self.all()}
        rota = [id for id in self._rota if id in partners]
        for id in sorted(partners.keys() - rota):
            rota.insert(self._router.random.randint(0, len(rota)), id)
        self._rota = rota[count:] + rota[:count]
        return [partners[id] for id in rota[:count]]

    def defer(self, host: Id) -> None:
        """Move a host that has just told us something to the end of the rota."""
        if host in self._rota:
            self._rota.remove(host)
            self._rota.append(host)

    def lose(self, host: Id) -> None:
        """Drop a partner that cannot be reached, and replace it unless there are plenty."""
        if self._partners.pop(host, None) and len(self._partners) < USUAL_PARTNERS:
            self._owe_one()

    async def keep_introducing(self) -> NoReturn:
        router, neighbours = self._router, self._neighbours()
        while True:
            interval = _INTRODUCTION_INTERVAL if self._owed else _REVIEW_INTERVAL
            await trio.sleep(interval * router.random.uniform(0.5, 1.5))
            for id in list(filter(router.is_dead, self._partners)):
                self.lose(id)
            # The network has grown, or a partition has healed, across which nobody knows anybody.
            if neighbours != (neighbours := self._neighbours()):
                self._owe_one()
            if self._owed:
                with contextlib.suppress(Unavailable):
                    await self._introduce()
                    self._owed -= 1

    async def _introduce(self) -> None:
        """Meet a neighbour of a random key's owner, which is less biased than the owner."""
        router, me = self._router, self._router.geometry.me
        owner = await router.owner(Id(router.random.getrandbits(BITS)))
        nearby = (
            router.known_hosts() if owner.id == me.id else await router.call(owner, HOSTS, None)
        )
        if strangers := [h for h in nearby if h.id != me.id and h.id not in self._partners]:
            await router.call(host := router.random.choice(strangers), MEET, None)
            self._add(host)

    def _add(self, host: Contact) -> None:
        self._partners.pop(host.id, None)
        self._partners[host.id] = host
        if len(self._partners) > MAX_PARTNERS:
            del self._partners[next(iter(self._partners))]

    def _owe_one(self) -> None:
        self._owed = min(self._owed + 1, INTRODUCTIONS)

    def _neighbours(self) -> set[Id]:
        return {host.id for host in self._router.geometry.neighbours()}
