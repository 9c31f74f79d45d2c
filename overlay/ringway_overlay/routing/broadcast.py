"""Reaching every host with about one message each, along a tree that the geometry shapes.

A message carries a scope: the part of the overlay that its receiver must reach. The receiver
divides that scope among its children. A dead child's scope goes to the new owner of its position.
"""

import contextlib
import functools
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
import trio

from ringway_overlay.errors import Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Remote, Unreachable
from ringway_overlay.routing.geometry import Geometry
from ringway_overlay.routing.messages import BROADCAST, Broadcast
from ringway_overlay.routing.router import LOOKUP_TIMEOUT, Ask
from ringway_overlay.tasks import ExpiringSet, open_nursery, retry

_MAX_SEEN = 1024  # broadcasts that are remembered, to recognise repeats
_SEEN_LIFETIME = 60.0  # at least _MAX_CHILD_ATTEMPTS lookup timeouts, in which a repeat may come
_MAX_CHILD_ATTEMPTS = 3  # hosts that are tried for one scope
_REPAIR_TIMEOUT, _REPAIR_POLL_INTERVAL = 2.0, 0.2  # for the gaps in a table to be filled


class Broadcaster:
    """Best effort: it goes round dead hosts, but one that dies part-way may lose its subtree."""

    def __init__(self, geometry: Geometry[Any], ask: Ask) -> None:
        self.listeners: dict[str, Callable[[bytes], Awaitable[None]]] = {}  # by topic
        self.sent = 0
        self._geometry = geometry
        self._ask = ask
        self._seen = ExpiringSet[int](_SEEN_LIFETIME, _MAX_SEEN)  # the numbers of broadcasts
        self._seen_scopes = ExpiringSet[tuple[int, bytes | None]](_SEEN_LIFETIME, _MAX_SEEN)

    async def send(self, topic: str, payload: bytes, via: Contact | None = None) -> int:
        """Return how many hosts it reached, the first included, once their listeners are done.

        The first is this one, or else `via`, which may be of another overlay.
        """
        message = Broadcast(self._geometry.overlay.random.getrandbits(62), topic, payload, None)
        return await (self._ask(via, BROADCAST, message) if via else self._spread(message))

    async def on_broadcast(self, _: Remote, message: Broadcast) -> int:
        return await self._spread(message)

    async def _spread(self, message: Broadcast) -> int:
        if (message.number, message.scope) in self._seen_scopes:
            return 0
        is_new = message.number not in self._seen
        self._seen.add(message.number)
        self._seen_scopes.add((message.number, message.scope))
        reached = [int(is_new)]
        listener = self.listeners.get(message.topic) if is_new else None

        async def pass_on(child: Contact, scope: bytes) -> None:
            with contextlib.suppress(Unavailable):
                reached.append(
                    await self._hand(child, msgspec.structs.replace(message, scope=scope))
                )

        async with open_nursery() as nursery:
            if listener:
                nursery.start_soon(listener, message.payload)
            told, deadline = set[tuple[Id, bytes]](), trio.current_time() + _REPAIR_TIMEOUT
            while True:
                for child, scope in self._geometry.children(message.scope):
                    if (child.id, scope) not in told:
                        told.add((child.id, scope))
                        nursery.start_soon(pass_on, child, scope)
                # The heir of a dead child may not have met all that child's children yet.
                if not self._geometry.has_gaps() or trio.current_time() > deadline:
                    break
                await trio.sleep(_REPAIR_POLL_INTERVAL)
        return sum(reached)

    async def _hand(self, child: Contact, message: Broadcast) -> int:
        geometry, position = self._geometry, self._geometry.position(child)
        for _ in range(_MAX_CHILD_ATTEMPTS):
            if child.id == geometry.me.id:
                return await self._spread(message)
            try:
                self.sent += 1
                return await self._ask(child, BROADCAST, message)
            except Unreachable:
                find = functools.partial(geometry.overlay.owner, position)
                child = await retry(geometry.overlay.random, find, LOOKUP_TIMEOUT, "no new child")
        return 0
