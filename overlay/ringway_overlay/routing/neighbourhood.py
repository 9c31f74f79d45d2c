"""A host's neighbours, now and lately: what tells it that a key's holders have just changed."""

from typing import Any

import trio

from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.routing.geometry import Geometry
from ringway_overlay.world import Signal

_MEMORY = 60.0


class Neighbourhood:
    def __init__(self, geometry: Geometry[Any]) -> None:
        self.changed = Signal()
        self._geometry = geometry
        self._present: dict[Id, Contact] = {}
        self._former: dict[Id, tuple[Contact, float]] = {}  # with when each dropped out

    def update(self) -> None:
        now = trio.current_time()
        before, self._present = self._present, {c.id: c for c in self._geometry.neighbours()}
        if gone := {id: (c, now) for id, c in before.items() if id not in self._present}:
            recent = {id: f for id, f in self._former.items() if f[1] > now - _MEMORY}
            self._former = recent | gone
        self.changed.notify()

    def rivals(self, key: Id, count: int, seconds: float) -> list[Id]:
        """The hosts that, at any time in the last `seconds`, we knew to rank for a key before
        ourselves or among the first `count`."""
        me, since = self._geometry.me, trio.current_time() - seconds
        hosts = {id: c for id, (c, left) in self._former.items() if left > since} | self._present
        ranked = sorted([me, *hosts.values()], key=lambda c: self._geometry.distance(key, c))
        return [c.id for c in ranked[: max(count, ranked.index(me))] if c is not me]
