"""Keeping the table true: neighbours exchange their zones, and name the hosts next to them.

A host greets all its neighbours when its zones change, and otherwise few. What it says of itself
is believed, and may cost the hearer half a zone. What it says of others is good enough to route
by, and is checked by greeting them.
"""

import contextlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import trio

from ringway_overlay.access import HOST
from ringway_overlay.codec import Message
from ringway_overlay.errors import Error
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Method
from ringway_overlay.routing.can.table import Table
from ringway_overlay.routing.can.zones import Zone, Zones, conceded, merged, overlap, zones_of
from ringway_overlay.routing.geometry import Overlay
from ringway_overlay.world import Signal, open_nursery

# A partner may be silent for this part of the time since the last change, within these seconds.
_SILENCE, _SHORTEST, _LONGEST = 1 / 8, 2.0, 6.0
_RARELY = 30  # any neighbour is greeted after so many such silences, in case news was lost
_BY_ITSELF = 1.0  # seconds in which a host that has just moved should greet us unprompted
_VERSIONS = 64


class Update(Message, frozen=True):
    host: Contact
    run: int  # drawn at each start
    version: int  # of the zones, within a run: a request and a reply may cross
    nearby: list[Contact]  # those of its neighbours that touch the hearer
    gift: Zones = ()  # given up by the sender, for the hearer to hold
    will: list[Contact] | None = None  # all its neighbours, for an heir that lacks them


UPDATE = Method("can.update", Update, Update, right=HOST, idempotent=True)


@dataclass(slots=True)
class _Dealings:
    """What has passed between us and one neighbour."""

    greeted: float
    confirmed: bool = False  # it has told us its zones itself
    its_will: list[Contact] = field(default_factory=list)
    our_will: list[Contact] = field(default_factory=list)


class Updates:
    """Every change to the table passes through here, so that whoever must be told of it is."""

    def __init__(self, table: Table, overlay: Overlay, on_change: Callable[[], None]) -> None:
        self._table = table
        self._overlay = overlay
        self._on_change = on_change
        self._run = overlay.random.getrandbits(32)
        self._version = 0
        self._versions: dict[Id, tuple[int, int]] = {}  # of other hosts, the latest heard last
        self._dealings: dict[Id, _Dealings] = {}
        self._due: dict[Id, tuple[float, Contact]] = {}
        self._greeting: set[Id] = set()
        self._changed_at = trio.current_time()
        self._woken = Signal()
        overlay.serve(UPDATE, self._on_update)

    def hold(self, zones: Iterable[Zone]) -> None:
        table, zones = self._table, merged(zones)
        if zones != table.zones:
            for host in table.neighbours.values():
                self._greet_in(0, host)
            self._version += 1
            table.hold(zones)
            self._note_change()

    def hear_of(self, hosts: Iterable[Contact], *, we_moved: bool = False) -> None:
        """Take in hearsay. Of two new neighbours, it is the one that moved that greets."""
        table = self._table
        for host in hosts:
            known = table.neighbours.get(host.id)
            if host.id == table.me.id or host == known:
                continue
            if not known and not self._overlay.is_dead(host.id) and table.put(host):
                self._note_change()
            if overlap(table.zones, zones_of(host)):
                self._greet_in(0, host)  # even one that we buried: a partition may have healed
            elif host.id in table.neighbours:
                self._greet_in(0 if we_moved else _BY_ITSELF, host)

    def forget(self, host: Id) -> tuple[Zones, list[Contact]]:
        """Return what a host leaves behind: the zones that it told us of, and its neighbours."""
        dealings = self._dealings.get(host)
        self._due.pop(host, None)
        if neighbour := self._table.drop(host):
            self._note_change()
        if neighbour and dealings and dealings.confirmed:
            return zones_of(neighbour), dealings.its_will
        return (), []

    def absorb(self, update: Update) -> None:
        table, host = self._table, update.host
        zones = table.zones + update.gift
        if self._note_version(update):
            self.hold(conceded(zones, zones_of(host), senior=table.me.id < host.id))
            self._believe(update)
        else:
            self.hold(zones)
        self.hear_of(update.nearby, we_moved=bool(update.gift))

    def part_with(self, gift: Zones, to: Contact, keeping: Zones) -> Update:
        """Let go first. Should the gift be lost, it leaves a hole, which is repaired as any is."""
        nearby = self._nearby(to, gift)
        self.hold(keeping)
        self._note_greeting(to)
        return Update(self._table.me, self._run, self._version, nearby, gift)

    async def give(self, gift: Zones, to: Contact, keeping: Zones) -> None:
        await self._exchange(to, self.part_with(gift, to, keeping))

    async def run(self) -> None:
        async with open_nursery() as nursery:
            while True:
                now, soonest = trio.current_time(), math.inf
                for when, host in self._agenda(now):
                    if when > now:
                        soonest = min(soonest, when)
                    elif host.id not in self._greeting:
                        self._greeting.add(host.id)
                        nursery.start_soon(self._greet, host)
                await self._woken.wait_at_most(soonest - now)

    def _agenda(self, now: float) -> list[tuple[float, Contact]]:
        table, agenda = self._table, list(self._due.values())
        silence = min(max((now - self._changed_at) * _SILENCE, _SHORTEST), _LONGEST)
        for id, host in table.neighbours.items():
            agenda.append((self._dealings[id].greeted + _RARELY * silence, host))
        for host in table.partners():
            # Other traffic would not do: it may come from a new run, which has another zone.
            # One greeting serves both partners, so one of the two waits a little longer.
            delay = silence + _BY_ITSELF * (host.id < table.me.id)
            agenda.append((self._dealings[host.id].greeted + delay, host))
        return agenda

    async def _greet(self, host: Contact) -> None:
        host = self._table.neighbours.get(host.id, host)
        self._note_greeting(host)
        with contextlib.suppress(Error):
            await self._exchange(host, self._compose(host, self._nearby(host)))
        self._greeting.remove(host.id)
        self._woken.notify()

    async def _exchange(self, host: Contact, ours: Update) -> None:
        theirs = await self._overlay.ask(host, UPDATE, ours)
        self.absorb(theirs)
        if self._version != ours.version:
            self._greet_in(0, theirs.host)

    def _on_update(self, _: Contact, theirs: Update) -> Update:
        nearby = self._nearby(theirs.host)  # first: with half a zone, we may lose some of them
        self.absorb(theirs)
        self._note_greeting(theirs.host)
        return self._compose(theirs.host, nearby)

    def _compose(self, to: Contact, nearby: list[Contact]) -> Update:
        table, will = self._table, None
        neighbours = list(table.neighbours.values())
        if to in table.heirs() and self._dealings[to.id].our_will != neighbours:
            will = self._dealings[to.id].our_will = neighbours
        return Update(table.me, self._run, self._version, nearby, will=will)

    def _nearby(self, to: Contact, gift: Zones = ()) -> list[Contact]:
        return [host for host in self._table.touching(zones_of(to) + gift) if host.id != to.id]

    def _believe(self, update: Update) -> None:
        table, host = self._table, update.host
        if changed := table.put(host):
            self._note_change()
        if dealings := self._dealings.get(host.id):
            if changed or not dealings.confirmed:
                # Each of these is dead, or has moved, or must learn from us that it has a rival.
                for other in table.overlapping(zones_of(host)):
                    if other.id != host.id:
                        self._greet_in(0, other)
            dealings.confirmed = True
            dealings.its_will = update.will or dealings.its_will

    def _note_version(self, update: Update) -> bool:
        """Say whether it is the newest, even of a host that has just ceased to be a neighbour."""
        run, version = self._versions.pop(update.host.id, (update.run, 0))
        newest = run != update.run or version <= update.version
        self._versions[update.host.id] = (update.run, update.version if newest else version)
        if len(self._versions) > _VERSIONS:
            del self._versions[next(iter(self._versions))]
        return newest

    def _greet_in(self, seconds: float, host: Contact) -> None:
        when = trio.current_time() + seconds
        if host.id not in self._due or when < self._due[host.id][0]:
            self._due[host.id] = when, host
            self._woken.notify()

    def _note_greeting(self, host: Contact) -> None:
        self._due.pop(host.id, None)
        if dealings := self._dealings.get(host.id):
            dealings.greeted = trio.current_time()

    def _note_change(self) -> None:
        now = self._changed_at = trio.current_time()
        known = self._dealings
        self._dealings = {id: known.get(id) or _Dealings(now) for id in self._table.neighbours}
        self._woken.notify()
        self._on_change()
