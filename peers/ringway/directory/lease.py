"""A lease as its owner sees it, across all of its places."""

import math
from collections.abc import Callable, Sequence
from random import Random

import trio

from ringway.directory.canvass import Canvass, Context
from ringway.directory.protocol import LIFETIME, LeaseKey, Listing, Register, Side
from ringway.directory.registration import Registration
from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.link import Calls, Closed
from ringway_overlay.routing import Router
from ringway_overlay.world import Signal, open_nursery

_PATIENCE = 2 * LIFETIME  # for a directory that cannot be reached


class Lease:
    def __init__(self, number: int, registrations: list[Registration]) -> None:
        self.number = number
        self.changed = Signal()
        self._registrations = registrations
        self._scope = trio.CancelScope()

    @property
    def as_of(self) -> float:
        """`matches` has all leases that were registered before this time, if `settled`."""
        return min(each.as_of for each in self._registrations)

    @property
    def stored_since(self) -> float:
        """Since when others could find this lease, without a lapse."""
        return max(each.stored_since for each in self._registrations)

    @property
    def settled(self) -> bool:
        """Whether each live match has been found, or else will find us before it relies on that."""
        return all(each.settled for each in self._registrations)

    @property
    def matches(self) -> dict[LeaseKey, Listing]:
        return {key: m for each in self._registrations for key, m in each.matches.items()}

    def lists(self, key: LeaseKey) -> bool:
        return any(key in each.matches for each in self._registrations)

    @property
    def refusal(self) -> Error | None:
        """An error that trying again will not mend."""
        errors = (each.error for each in self._registrations)
        return next((e for e in errors if e and not isinstance(e, Unavailable)), None)

    def check(self, waiting_since: float) -> None:
        """Raise if the directory refuses this lease, or the caller has long waited to reach it."""
        if refusal := self.refusal:
            raise refusal
        if self._scope.cancel_called:
            raise Closed()
        if trio.current_time() > max(self.as_of, waiting_since) + _PATIENCE:
            cause = next((f": {each.error}" for each in self._registrations if each.error), "")
            raise Unavailable(f"the directory cannot be reached{cause}")

    async def wait_until_stored(self) -> None:
        began = trio.current_time()
        while self.as_of == -math.inf:
            self.check(began)
            await self.changed.wait_at_most(1.0)

    async def run(self, on_round: Callable[[], None]) -> None:
        def notify() -> None:
            on_round()
            self.changed.notify()

        try:
            with self._scope:
                async with open_nursery() as nursery:
                    for registration in self._registrations:
                        nursery.start_soon(registration.run, notify)
            for registration in self._registrations:
                registration.canvass.withdraw()
        finally:
            self.close()

    def close(self) -> None:
        self._scope.cancel()
        self.changed.notify()


class Directory:
    def __init__(self, calls: Calls, router: Router, random: Random, nursery: trio.Nursery) -> None:
        self._context = Context(calls, router, nursery)
        self._random = random

    def lease(
        self, side: Side, places: Sequence[int], content: bytes, on_round: Callable[[], None]
    ) -> Lease:
        """Start to register, and renew until the lease is closed."""
        nursery = self._context.nursery
        if nursery.cancel_scope.cancel_called:
            raise Closed()
        number = self._random.getrandbits(62)
        canvasses = (Canvass(self._context, side, Register(p, number, content)) for p in places)
        lease = Lease(number, [Registration(each, self._context.router) for each in canvasses])
        nursery.start_soon(lease.run, on_round)
        return lease
