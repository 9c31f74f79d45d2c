"""Getting an answer from any holder of a key, through crashes, joins and view changes."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import trio

from ringway.placement.hints import HolderHints
from ringway_overlay.codec import Message
from ringway_overlay.errors import Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, OnOverdue, Unreachable
from ringway_overlay.routing import AllUnreachable, Router, first_answer
from ringway_overlay.tasks import Backoff

T = TypeVar("T")

REQUEST_TIMEOUT = 20.0  # for some holder to answer. It must outlast a crash and a view change

_CACHE_TTL = 60.0  # of the holders that a lookup has found
_MAX_CACHED_KEYS = 4096
_FIRST_RETRY_DELAY, _MAX_RETRY_DELAY = 0.05, 1.0  # after every holder has failed or redirected


class Redirect(Message, frozen=True, tag="elsewhere"):
    """A host's answer that it has done nothing, and that another host or a later time may do."""

    reason: str
    holders: tuple[Contact, ...] = ()  # better hosts to ask, if the host knows any
    final: bool = False  # unless another holder can answer now, trying again is no use


class Declined(Unavailable):
    """Hosts have answered, but only with a `Redirect`. The message is its reason."""


@dataclass(slots=True)
class _LocatedHolders:
    holders: list[Contact]  # the one that last answered comes first
    until: float


class Locator:
    """Finds a key's holders by lookup, caches them, and asks one after another.

    Its `hints` learn from each lookup.
    """

    def __init__(self, me: Contact, router: Router, hints: HolderHints | None = None) -> None:
        self.hints = hints
        self._me = me
        self._router = router
        self._known: dict[Id | None, _LocatedHolders] = {}

    async def ask(
        self,
        key: Id | None,
        copies: int,
        attempt: Callable[[Contact, OnOverdue], Awaitable[T | Redirect]],
        deadline: float,
    ) -> tuple[T, Contact]:
        """Return an answer, and the host that gave it. With no key, any host will do.

        The next holder is asked while a slow one may still answer, so `attempt` must be safe to
        repeat.
        """
        backoff, refusal = Backoff(self._router.random, _FIRST_RETRY_DELAY, _MAX_RETRY_DELAY), None
        while True:
            refusals: list[Redirect] = []
            if answer := await self._ask_each(key, copies, attempt, refusals, deadline):
                return answer
            self._known.pop(key, None)
            refusal = max(refusals, key=lambda each: not each.holders, default=refusal)
            if (refusal and refusal.final) or trio.current_time() > deadline:
                if refusal:
                    raise Declined(refusal.reason)
                raise Unavailable("no holder could be reached")
            await backoff.wait()

    def demote(self, key: Id | None, holder: Contact) -> None:
        """Ask this holder last, for as long as the key's holders stay cached."""
        if known := self._known.get(key):
            known.holders.sort(key=lambda each: each.id == holder.id)

    async def _ask_each(
        self,
        key: Id | None,
        copies: int,
        attempt: Callable[[Contact, OnOverdue], Awaitable[T | Redirect]],
        refusals: list[Redirect],
        deadline: float,
    ) -> tuple[T, Contact] | None:
        known = await self._find(key, copies)
        holders, awaited = list(known.holders), set[Contact]()

        def consider(more: Iterable[Contact]) -> None:
            holders.extend(h for h in more if all(h.id != other.id for other in holders))

        async def ask(holder: Contact | None, on_overdue: OnOverdue) -> tuple[T, Contact]:
            if not holder:  # The last choice: cached holders that are all overdue may have gone.
                if awaited and key is not None:
                    with contextlib.suppress(Unavailable):
                        consider(await self._router.holders(key, copies))
                raise Unreachable("no holder answers")
            if key is None and refusals and trio.current_time() > deadline:
                raise Unreachable("time is up")  # any host would do, and there may be thousands
            awaited.add(holder)
            try:
                answer = await attempt(holder, on_overdue)
            finally:
                awaited.discard(holder)
            if not isinstance(answer, Redirect):
                return answer, holder
            refusals.append(answer)
            consider(answer.holders)
            raise Unreachable(answer.reason)

        try:
            found = await first_answer(lambda: [*holders, None], ask, at_once=len(holders) + copies)
        except AllUnreachable:
            return None
        if found and found[1] not in holders[:1]:
            known.holders = [found[1], *(h for h in known.holders if h != found[1])]
        return found

    async def _find(self, key: Id | None, copies: int) -> _LocatedHolders:
        known, router = self._known.get(key), self._router
        if known and known.until > trio.current_time():
            return known
        if key is not None:
            holders = await router.holders(key, copies)
            if self.hints:
                self.hints.confirm(key, holders)
        elif self._me.addresses:
            holders = [self._me]
        else:
            holders = [*filter(None, [router.attached_host()]), *router.known_hosts()]
        holders = sorted({h.id: h for h in holders}.values(), key=lambda h: h.id != self._me.id)
        if len(self._known) >= _MAX_CACHED_KEYS:
            del self._known[next(iter(self._known))]
        known = self._known[key] = _LocatedHolders(holders, trio.current_time() + _CACHE_TTL)
        return known
