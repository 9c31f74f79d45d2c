"""Keeping every host's table and counters, by asking a few hosts at a time.

The pace is the same for any number of hosts: in a larger network, each is asked less often. Hosts
are found in each other's tables. One that stops answering is kept, as silent, for as long as a live
table names it, which is how healing can be watched.
"""

import contextlib
import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import trio

from ringway import Error, Id, Peer, Snapshot
from ringway.inspection import Internals
from ringway.statistics import STATISTICS
from ringway_overlay.access import INSPECT
from ringway_overlay.link import Contact
from ringway_overlay.routing.messages import SNAPSHOT
from ringway_overlay.world import open_nursery
from ringway_tools.web.dashboard.attention import Attention

HOSTS_A_SECOND = 40
PERIOD = 1.5  # no host is asked more often

_TICK = 0.1
_STRANGERS_A_TICK = 12  # besides, so that the first picture is soon whole
_AT_ONCE = 64
_PATIENCE = 3.0
_MOURNING = 6.0  # a silent host is shown for at least so long


@dataclass(eq=False)
class Sighting:
    contact: Contact
    table: Snapshot | None = None  # none before its first answer, and while it is silent
    knows: frozenset[Id] = frozenset()
    silent_since: float | None = None
    asked: float = -math.inf
    counters: dict[str, int] = field(default_factory=dict)
    counted: float = -math.inf
    rates: dict[str, float] = field(default_factory=dict)  # of the counters, by the second

    def fall_silent(self) -> None:
        self.table, self.knows, self.rates, self.counted = None, frozenset(), {}, -math.inf
        self.silent_since = self.silent_since or trio.current_time()


class Observer:
    def __init__(self, peer: Peer, attention: Attention) -> None:
        self.hosts: dict[Id, Sighting] = {}
        self.edition = 0  # changes with any table
        self._peer = peer
        self._attention = attention
        self._asking: set[Sighting] = set()
        self._favoured: set[Sighting] = set()

    @property
    def may_inspect(self) -> bool:
        trust = Internals(self._peer).trust
        return not trust.lapse and trust.chain.allows(INSPECT)

    @property
    def live(self) -> list[Sighting]:
        return [host for host in self.hosts.values() if host.table]

    def meet(self, contacts: Iterable[Contact]) -> None:
        for contact in contacts:
            if not (host := self.hosts.get(contact.id)):
                self.hosts[contact.id] = Sighting(contact)
            elif host.silent_since:
                host.contact = contact  # it may be back at another address

    def favour(self, host: Sighting) -> None:
        """Let it go first when it is next due."""
        self._favoured.add(host)

    def mourn(self, dead: Iterable[Id]) -> None:
        for id in self.hosts.keys() & dead:
            self.hosts[id].fall_silent()
            self.edition += 1

    async def run(self) -> None:
        async with open_nursery() as nursery:
            while True:
                await self._attention.pause(_TICK)
                if not self.may_inspect:
                    continue
                if not self.live:
                    self.meet(Internals(self._peer).context.router.known_hosts())
                self._forget_the_dead()
                for host in self._due()[: _AT_ONCE - len(self._asking)]:
                    self._asking.add(host)
                    self._favoured.discard(host)
                    nursery.start_soon(self._ask, host)

    def _due(self) -> list[Sighting]:
        before = trio.current_time() - PERIOD
        due = [h for h in self.hosts.values() if h.asked < before and h not in self._asking]
        strangers = [host for host in due if host.asked == -math.inf][:_STRANGERS_A_TICK]
        return strangers + heapq.nsmallest(
            round(HOSTS_A_SECOND * _TICK),
            (host for host in due if host.asked > -math.inf),
            key=lambda host: (host not in self._favoured, host.asked),
        )

    def _forget_the_dead(self) -> None:
        before = trio.current_time() - _MOURNING
        for id, host in list(self.hosts.items()):
            if (host.silent_since or math.inf) < before and not any(
                id in other.knows for other in self.hosts.values()
            ):
                self._favoured.discard(self.hosts.pop(id))

    async def _ask(self, host: Sighting) -> None:
        calls, table = Internals(self._peer).rpc, None
        with contextlib.suppress(Error), trio.move_on_after(_PATIENCE):
            table = await calls.call(host.contact, SNAPSHOT, None)
            self._note_table(host, table)
            self._note_counters(host, await calls.call(host.contact, STATISTICS, None))
        if not table:
            self.edition += not host.silent_since
            host.fall_silent()
        host.asked = trio.current_time()
        self._asking.remove(host)

    def _note_table(self, host: Sighting, table: Snapshot) -> None:
        if table != host.table:
            host.contact, host.table, host.silent_since = table.host, table, None
            host.knows = frozenset(contact.id for contact in table.contacts())
            self.meet(table.contacts())
            self.edition += 1

    def _note_counters(self, host: Sighting, counters: dict[str, int]) -> None:
        now, before = trio.current_time(), host.counters
        host.rates = {}
        if host.counted >= self._attention.since:
            gains = {name: max(0, n - before.get(name, n)) for name, n in counters.items()}
            host.rates = {name: gain / (now - host.counted) for name, gain in gains.items()}
        host.counters, host.counted = counters, now
