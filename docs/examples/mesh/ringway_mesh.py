"""A full mesh: every host knows every other, so a lookup is one hop. For small networks only."""

import contextlib
from collections.abc import Container, Iterator, Sequence
from types import NoneType

import trio

from ringway import Unavailable
from ringway_overlay.access.chain import HOST
from ringway_overlay.identity import Id
from ringway_overlay.link.contact import Contact
from ringway_overlay.routing.geometry import Geometry, Overlay, Parameters, Snapshot
from ringway_overlay.routing.pace import Pace
from ringway_overlay.rpc.methods import Method

MEMBERS = Method("mesh.members", NoneType, list[Contact], right=HOST, idempotent=True)


class Mesh(Geometry[Parameters]):
    routes_by_distance = True

    def __init__(self, me: Contact, parameters: Parameters, overlay: Overlay) -> None:
        super().__init__(me, parameters, overlay)
        self._others: dict[Id, Contact] = {}
        self._pace = Pace(overlay.random, gap=0.2, first=0.5, slowest=3.0)
        overlay.serve(MEMBERS, lambda *_: self.neighbours())

    @staticmethod
    def distance(key: Id, host: Contact) -> int:
        return key ^ host.id

    def next_hops(self, key: Id, previous: Id | None, dead: Container[Id]) -> Iterator[Contact]:
        nearer = (h for h in self._others.values() if key ^ h.id < key ^ self.me.id)
        return iter(sorted((h for h in nearer if h.id not in dead), key=lambda h: key ^ h.id))

    def neighbours(self) -> list[Contact]:
        return list(self._others.values())

    def sections(self) -> dict[str, list[Contact]]:
        return {"others": self.neighbours()}

    def children(self, scope: bytes | None) -> Iterator[tuple[Contact, bytes]]:
        """The origin tells everyone itself, and leaves them nothing to pass on."""
        return ((host, b"") for host in self.neighbours() if scope is None)

    def heard(self, host: Contact) -> None:
        if self._others.get(host.id) != host:
            self._others[host.id] = host
            self._pace.quicken()
            self.overlay.neighbours_changed()

    def lost(self, host: Contact) -> None:
        if self._others.pop(host.id, None):
            self._pace.hurry()
            self.overlay.neighbours_changed()

    async def prepare(self, seed: Contact) -> None:
        await self.overlay.nearest(self.me.id, 1, via=seed)

    async def announce(self) -> None:
        await self._greet(self.neighbours())

    async def upkeep(self) -> None:
        while True:
            await self._pace.wait()
            longest_silent = sorted(self.neighbours(), key=lambda h: self.overlay.last_heard(h.id))
            await self._greet(longest_silent[:1])

    async def refresh(self) -> None:
        await self._greet(self.neighbours())

    async def merge(self, stranger: Contact) -> None:
        await self._greet([stranger])

    @classmethod
    def check(cls, hosts: Sequence[Snapshot], parameters: Parameters) -> Iterator[str]:
        everyone = {each.host for each in hosts}
        for each in hosts:
            if {each.host, *each.contacts()} != everyone:
                yield f"{each.host} does not know exactly the live hosts"

    async def _greet(self, hosts: list[Contact]) -> None:
        """Call these hosts, and any strangers that they name. Both ends of a call are `heard`."""
        called = {self.me.id, *(host.id for host in hosts)}

        async def greet(host: Contact) -> None:
            with contextlib.suppress(Unavailable):
                for other in await self.overlay.ask(host, MEMBERS, None):
                    if other.id not in called and other.id not in self._others:
                        called.add(other.id)
                        nursery.start_soon(greet, other)

        async with trio.open_nursery() as nursery:
            for host in hosts:
                nursery.start_soon(greet, host)
