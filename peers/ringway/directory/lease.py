"""A lease as its owner sees it, across all of its places."""

import math
from collections.abc import Callable, Iterable, Mapping

import trio

from ringway.directory.protocol import LIFETIME, PATIENCE, SETTLING, LeaseKey, Listing
from ringway.directory.registration import Lapse, Registration
from ringway_overlay.errors import Error, Unavailable, afresh
from ringway_overlay.link import Closed
from ringway_overlay.world import Signal, open_nursery

_LONGEST_DOUBT = 3 * PATIENCE  # with holders that answer, but never to any purpose


class Lease:
    def __init__(self, number: int, registrations: list[Registration]) -> None:
        self.number = number
        self.matches: Mapping[LeaseKey, Listing] = {}  # replaced by a change, and never altered
        self.news: Mapping[LeaseKey, Listing | None] = {}  # the last round's changes; None if gone
        self.lapse: Lapse | None = None  # that the last round has ended
        self.changed = Signal()
        self._registrations = registrations
        self._scope = trio.CancelScope()
        self._last_settled = -math.inf

    @property
    def as_of(self) -> float:
        """`matches` has all leases that were registered before this time, if `settled`."""
        return min(each.rounds.as_of for each in self._registrations)

    @property
    def may_have_lapsed(self) -> bool:
        """Whether a round to come may report a `lapse` that has already begun."""
        return any(each.lapse or each.is_overdue for each in self._registrations)

    @property
    def settled(self) -> bool:
        """Whether each live match has been found, or else will find us before it relies on that."""
        return all(each.rounds.settled for each in self._registrations)

    @property
    def time_to_be_found(self) -> float:
        """Once stored so long, it is known to each match that takes its own lease for settled."""
        return LIFETIME if any(each.rounds.merging for each in self._registrations) else SETTLING

    @property
    def is_closed(self) -> bool:
        return self._scope.cancel_called

    def lists(self, key: LeaseKey) -> bool:
        return key in self.matches

    @property
    def refusal(self) -> Error | None:
        """An error that trying again will not mend."""
        errors = (each.error for each in self._registrations)
        return next((e for e in errors if e and not isinstance(e, Unavailable)), None)

    def forget_refusal(self) -> None:
        """It was of a capability that has since been renewed."""
        for registration in self._registrations:
            registration.error = None

    def check(self, waiting_since: float) -> None:
        """Raise if the directory refuses this lease, or the caller has long waited to reach it."""
        if refusal := self.refusal:
            raise afresh(refusal)
        if self.is_closed:
            raise Closed()
        if trio.current_time() > max(self.as_of, waiting_since) + PATIENCE:
            cause = next((f": {each.error}" for each in self._registrations if each.error), "")
            raise Unavailable(f"the directory cannot be reached{cause}")
        if trio.current_time() > max(self._last_settled, waiting_since) + _LONGEST_DOUBT:
            raise Unavailable("the directory answers too slowly, or its holders keep changing")

    async def wait_until_stored(self) -> None:
        began = trio.current_time()
        while self.as_of == -math.inf:
            self.check(began)
            await self.changed.wait_at_most(1.0)

    async def run(self, on_round: Callable[[], None]) -> None:
        def notify(touched: Iterable[LeaseKey]) -> None:
            if self.settled:
                self._last_settled = trio.current_time()
            self._review(touched)
            self.lapse = self._take_lapse()
            on_round()
            self.changed.notify()

        try:
            with self._scope:
                async with open_nursery() as nursery:
                    for registration in self._registrations:
                        nursery.start_soon(registration.run, notify)
            for registration in self._registrations:
                registration.withdraw()
        finally:
            self.close()

    def close(self) -> None:
        self._scope.cancel()
        self.changed.notify()

    def _take_lapse(self) -> Lapse | None:
        """Lapses at several places are one, which ends when the lease is back at every place."""
        lapses = [each.lapse for each in self._registrations if each.lapse]
        if not lapses:
            return None
        noticed = min(lapse.ended for lapse in lapses)
        if not all(each.is_confirmed_since(noticed) for each in self._registrations):
            return None
        for registration in self._registrations:
            registration.forget_lapse()
        return Lapse(min(lapse.began for lapse in lapses), trio.current_time())

    def _review(self, touched: Iterable[LeaseKey]) -> None:
        found = ((key, self._find(key)) for key in touched)
        self.news = {key: listing for key, listing in found if listing != self.matches.get(key)}
        if self.news:
            self.matches = matches = dict(self.matches)
            for key, listing in self.news.items():
                if listing:
                    matches[key] = listing
                else:
                    del matches[key]

    def _find(self, key: LeaseKey) -> Listing | None:
        return next(filter(None, (each.matches.get(key) for each in self._registrations)), None)
