"""The iterative search: one host asks all the others, always the most promising ones first.

It serves two ends. A lookup follows referrals until the best live candidate says that it is the
owner. A search for the nearest hosts goes on until that many of the best have all answered.
"""

import itertools
from collections.abc import Awaitable, Callable, Container, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import trio

from ringway_overlay.errors import Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Unreachable
from ringway_overlay.routing.geometry import Geometry
from ringway_overlay.routing.messages import NEAREST, NEXT_HOPS, LookupResult, Query, Referral
from ringway_overlay.routing.router import Ask
from ringway_overlay.rpc import Method
from ringway_overlay.tasks import Signal, open_background

_SPARE_CONTACTS = 4  # contacts asked for beyond those needed, in case some are dead
_MAX_IN_FLIGHT = 32


def next_hops(geometry: Geometry[Any], query: Query) -> Referral:
    hops = geometry.next_hops(query.key, query.previous, query.dead)
    best = list(itertools.islice(hops, query.count))
    # An empty referral claims the key, so a host at a dead end names itself instead.
    stuck = not best and not geometry.owns(query.key, query.dead)
    return Referral(geometry.me, [geometry.me] if stuck else best)


def nearest(geometry: Geometry[Any], query: Query) -> Referral:
    hosts = geometry.nearest(query.key, query.count + len(query.dead))
    return Referral(geometry.me, [h for h in hosts if h.id not in query.dead][: query.count])


class _CandidateState(Enum):
    NEW = auto()
    ASKED = auto()
    OVERDUE = auto()
    ANSWERED = auto()


@dataclass(slots=True)
class _Candidate:
    host: Contact
    rank: int
    path: tuple[Id, ...]  # the referrals that led here
    state: _CandidateState = _CandidateState.NEW
    referred: tuple[Id, ...] = ()


_Query = Callable[[_Candidate], Awaitable[None]]


class IterativeSearch:
    """One search. While `joining`, this host is no candidate, and tells others to ignore it."""

    def __init__(self, geometry: Geometry[Any], ask: Ask, key: Id, *, joining: bool) -> None:
        self._geometry = geometry
        self._ask = ask
        self._key = key
        self._joining = joining
        self._candidates: dict[Id, _Candidate] = {}
        self._dead: dict[Id, None] = {geometry.me.id: None} if joining else {}
        self._changed = Signal()

    async def owner(self, start: Contact) -> LookupResult:
        width = self._geometry.parallelism

        def rank(host: Contact, previous: Id | None) -> int:
            return self._geometry.progress(self._key, host, previous)

        def finished(ranked: list[_Candidate]) -> bool:
            # Only the owner's own word is worth waiting for; the others are a second opinion.
            rest = (
                each.state in (_CandidateState.ANSWERED, _CandidateState.OVERDUE)
                for each in ranked[1:width]
            )
            return ranked[0].state is _CandidateState.ANSWERED and all(rest)

        best, *_ = await self._run(NEXT_HOPS, next_hops, start, width, rank, finished)
        if best.referred:
            raise Unavailable("the hosts near the key disagree about its owner")
        return LookupResult(best.host, best.path)

    async def nearest(
        self, start: Contact, count: int, is_out_of_reach: Callable[[Id], bool], *, patient: bool
    ) -> list[Contact]:
        """A host that only others can reach keeps its rank, so one bad path stops no search."""

        def rank(host: Contact, _: Id | None) -> int:
            return self._geometry.distance(self._key, host)

        def best(ranked: list[_Candidate]) -> list[_Candidate]:
            return [
                each for each in ranked if patient or each.state is not _CandidateState.OVERDUE
            ][:count]

        def finished(ranked: list[_Candidate]) -> bool:
            wanted = best(ranked)
            silent = [each for each in wanted if each.state is not _CandidateState.ANSWERED]
            has_referrals = len(silent) < len(wanted)
            return has_referrals and all(map(is_excused, silent))

        def is_excused(candidate: _Candidate) -> bool:
            return candidate.state is _CandidateState.OVERDUE and is_out_of_reach(candidate.host.id)

        ranked = await self._run(NEAREST, nearest, start, count, rank, finished)
        return [each.host for each in best(ranked)]

    async def _run(
        self,
        method: Method[Query, Referral],
        answer: Callable[[Geometry[Any], Query], Referral],
        start: Contact,
        width: int,
        rank: Callable[[Contact, Id | None], int],
        finished: Callable[[list[_Candidate]], bool],
    ) -> list[_Candidate]:
        def consider(hosts: Iterable[Contact], path: tuple[Id, ...]) -> None:
            for host in hosts:
                if host.id not in self._dead:
                    score = rank(host, path[-1] if path else None)
                    known = self._candidates.get(host.id)
                    if not known or (score < known.rank and host.state == known.host.state):
                        self._candidates[host.id] = _Candidate(host, score, (*path, host.id))

        async def query(candidate: _Candidate) -> None:
            previous = candidate.path[-2] if len(candidate.path) > 1 else None
            dead = tuple(self._dead)
            request = Query(self._key, width + _SPARE_CONTACTS, previous, dead, self._joining)
            if candidate.host.id == self._geometry.me.id:
                referral: Referral | None = answer(self._geometry, request)
            else:
                referral = await self._ask_remote(candidate, method, request)
            if referral:
                candidate.host, candidate.state = referral.host, _CandidateState.ANSWERED
                candidate.rank = rank(referral.host, previous)
                candidate.referred = tuple([host.id for host in referral.contacts])
                consider(referral.contacts, candidate.path)
            self._changed.notify()

        consider([start], ())
        async with open_background() as nursery:
            while ranked := sorted(self._candidates.values(), key=lambda each: each.rank):
                for candidate in ranked[:width]:
                    if _was_misled(candidate, self._dead):
                        candidate.state, candidate.referred = _CandidateState.NEW, ()
                if finished(ranked):
                    return ranked
                self._launch(ranked, width, nursery, query)
                await self._changed.wait()
        raise Unavailable("no host could be reached")

    def _launch(
        self, ranked: list[_Candidate], width: int, nursery: trio.Nursery, query: _Query
    ) -> None:
        """Ask the best `width` candidates. One that is overdue gives its place to the next."""
        prompt = sum(each.state is _CandidateState.ASKED for each in ranked)
        overdue = sum(each.state is _CandidateState.OVERDUE for each in ranked)
        best = [each for each in ranked if each.state is not _CandidateState.OVERDUE][:width]
        # Far from the key most candidates are soon outranked, so few are asked at once.
        arrived = best and best[0].state is _CandidateState.ANSWERED
        room = min(width if arrived else self._geometry.parallelism, _MAX_IN_FLIGHT - overdue)
        for candidate in best:
            if candidate.state is _CandidateState.NEW and (prompt < room or candidate is ranked[0]):
                candidate.state = _CandidateState.ASKED
                prompt += 1
                nursery.start_soon(query, candidate)

    async def _ask_remote(
        self, candidate: _Candidate, method: Method[Query, Referral], request: Query
    ) -> Referral | None:
        def on_overdue() -> None:
            if candidate.state is _CandidateState.ASKED:
                candidate.state = _CandidateState.OVERDUE
                # Others may still name a host that we have buried. It needs no second verdict.
                if self._geometry.overlay.is_dead(candidate.host.id):
                    self._give_up_on(candidate.host.id)
            self._changed.notify()

        try:
            return await self._ask(candidate.host, method, request, on_overdue)
        except Unreachable:
            self._give_up_on(candidate.host.id)
            return None

    def _give_up_on(self, host: Id) -> None:
        self._dead[host] = None
        self._candidates.pop(host, None)


def _was_misled(candidate: _Candidate, dead: Container[Id]) -> bool:
    """Whether most of what it named has since proved dead, so that it should be asked again."""
    return 2 * sum(host in dead for host in candidate.referred) > len(candidate.referred)
