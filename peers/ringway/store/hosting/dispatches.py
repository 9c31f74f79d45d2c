"""Sending a small write to its holder as a question, though it must not be made twice.

A host numbers its writes, and has at most one on its way to each holder. A holder remembers each
host's latest, and what came of it. So if the question is not answered, the call that repeats it
gets the outcome of whichever came first. A holder that has lost that memory refuses the write.
"""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Awaitable, Callable

from ringway.placement import Elsewhere
from ringway.store.desk import stopped_midway
from ringway.store.hosting.flights import Flight
from ringway.store.hosting.protocol import DISPATCH, Dispatch
from ringway.store.hosting.site import Site
from ringway.store.protocol import PUT, Done, Put
from ringway_overlay.errors import Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Closed, Contact, Remote, Unanswered

Outcome = Done | Elsewhere

_COMMITTING = 0.1  # that a holder is given, beyond the link's timeout, before it is called
_SENDERS = 4096
_DISPATCH_IN_A_CALL = dataclasses.replace(DISPATCH, repeatable=False)  # never as a question


class Dispatches:
    def __init__(self, site: Site, write: Callable[[Remote, Put], Awaitable[Outcome]]) -> None:
        self.memory = site.shelf.new_name()  # changes whenever `_latest` is lost
        self._site = site
        self._write = write
        self._latest: dict[tuple[Id, bytes], tuple[int, Flight[Outcome]]] = {}  # by process
        self._serials = itertools.count()
        self._awaited: set[Id] = set()
        site.calls.serve(DISPATCH, self._on_dispatch)

    async def send(self, put: Put, holder: Contact, memory: bytes) -> Outcome:
        """To a holder that has just named its memory."""
        router, dispatch = self._site.router, Dispatch(memory, next(self._serials), put)
        if holder.id in self._awaited or not (asked := router.question(holder, DISPATCH, dispatch)):
            return await router.call(holder, PUT, put)
        asked.due += _COMMITTING
        self._awaited.add(holder.id)
        try:
            with contextlib.suppress(Unanswered):
                return await asked.reply()
            return await router.call(holder, _DISPATCH_IN_A_CALL, dispatch)
        finally:
            self._awaited.remove(holder.id)

    def _on_dispatch(self, sender: Remote, dispatch: Dispatch) -> Elsewhere | Awaitable[Outcome]:
        process = sender.id, sender.incarnation
        if process not in self._latest and len(self._latest) >= _SENDERS:
            self.memory, self._latest = self._site.shelf.new_name(), {}
        if dispatch.memory != self.memory:
            raise Unavailable("its holder has restarted, and the write may or may not take effect")
        serial, flight = self._latest.get(process, (-1, None))
        if not flight or dispatch.serial > serial:
            if self._site.is_closed:
                return Elsewhere("the host is stopping")
            write = functools.partial(self._write, sender, dispatch.put)
            flight = Flight(self._site.start, write, Exception)  # no request may end the peer
            self._latest[process] = dispatch.serial, flight
        elif dispatch.serial < serial:
            raise Unavailable("the sender has given this write up")
        return _outcome_of(flight)


async def _outcome_of(flight: Flight[Outcome]) -> Outcome:
    try:
        return await flight.outcome()
    except Closed:
        raise stopped_midway() from None
