"""Routing for a client: it asks a host, and moves to another when that one is slow or dead."""

import functools
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import trio

from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Endpoint, Method, OnOverdue, Remote, Unreachable
from ringway_overlay.routing import address_book
from ringway_overlay.routing.hedging import first_address, persist
from ringway_overlay.routing.messages import HOLDERS, HOSTS, LOOKUP, Holders, Route
from ringway_overlay.routing.router import LOOKUP_TIMEOUT
from ringway_overlay.world import Signal, open_background

Request = TypeVar("Request")
Reply = TypeVar("Reply")

ATTACH_TIMEOUT = 10.0

_OPTIONAL_ATTACH_TIMEOUT = 1.0
_RELEARN_PERIOD, _RELEARN_PAUSE = 60.0, 1.0
_KEPT_HOSTS = 7
_PATRON_CHECK_PERIOD = 5.0
_SLOW_ANSWER = 3.0  # the host may be cut off from some that others can reach
_SEARCH_TIME, _SEARCH_PAUSE = 2.0, 10.0

_log = logging.getLogger("ringway")


class ClientRouter:
    cut_off = False  # a client that reaches no host fails outright

    def __init__(self, endpoint: Endpoint, addresses: Sequence[str]) -> None:
        self.random = endpoint.world.random
        self._endpoint = endpoint
        self._given = list(addresses)
        self._learned: list[Contact] = []
        self._host_is_alone = Signal()
        self._attached: tuple[str, Contact] | None = None  # whichever answered first lately
        self._patron: Contact | None = None  # unlike that, it stays though another is quicker
        self._patron_wanted = Signal()
        self._host_has_left = Signal()
        endpoint.calls.on_left.append(self._on_left)

    async def lookup(self, key: Id) -> Route:
        return (await self._ask(LOOKUP, key, LOOKUP_TIMEOUT)).as_route(key)

    async def holders(self, key: Id, count: int) -> list[Contact]:
        holders = await self._ask(HOLDERS, Holders(key, count), LOOKUP_TIMEOUT)
        if len(holders) == 1 < count:
            self._host_is_alone.notify()
        return holders

    def known_hosts(self) -> list[Contact]:
        return self._learned

    def patron(self) -> Contact | None:
        self._patron_wanted.notify()
        return self._patron

    async def call(
        self,
        to: Contact,
        method: Method[Request, Reply],
        request: Request,
        on_overdue: OnOverdue | None = None,
    ) -> Reply:
        return await self._endpoint.calls.call(to, method, request, on_overdue)

    async def learn_hosts(self) -> None:
        hosts = await self._ask(HOSTS, None, ATTACH_TIMEOUT)
        if len(hosts) == 1:  # it may be cut off, and then the others are our way out
            hosts += [each for each in self._learned if each.id != hosts[0].id][:_KEPT_HOSTS]
        self._learned = hosts
        await address_book.save(self._endpoint.world.disk, self._addresses())

    async def keep_learning(self) -> None:
        while True:
            await self._host_has_left.wait_at_most(_RELEARN_PERIOD)
            await trio.sleep(_RELEARN_PAUSE * self.random.random())
            with suppress(Error):
                await self.learn_hosts()

    async def keep_patron(self) -> None:
        while True:
            await self._patron_wanted.wait()
            with suppress(Error):
                await self._check_patron()
            await trio.sleep(_PATRON_CHECK_PERIOD)

    async def keep_company(self) -> None:
        """A host that is alone may be cut off from others that we can still reach."""

        async def try_address(address: str) -> None:
            with suppress(Error):
                host = await self._endpoint.discover(address)
                if len(await self._endpoint.calls.call(host, HOSTS, None)) > 1:
                    self._attached = address, host
                    nursery.cancel_scope.cancel()

        while True:
            await self._host_is_alone.wait()
            async with open_background() as nursery:
                for address in self._addresses()[1:]:
                    nursery.start_soon(try_address, address)
                await trio.sleep(_SEARCH_TIME)
            await trio.sleep(_SEARCH_PAUSE)

    async def _check_patron(self) -> None:
        endpoint, patron = self._endpoint, self._patron
        if patron and trio.current_time() > endpoint.last_heard(patron.id) + _PATRON_CHECK_PERIOD:
            try:
                await endpoint.ping(patron)
            except Unreachable:
                _log.info("host %s does not answer, so this client moves to another", patron)
                self._patron = None
        if not self._patron:
            await self.learn_hosts()

    def _on_left(self, peer: Remote) -> None:
        """If hosts are being replaced, we must know a new one before the last old one goes."""
        if peer.is_host:
            self._host_has_left.notify()

    def _addresses(self) -> list[str]:
        attached = [self._attached[0]] if self._attached else []
        learned = address_book.addresses_of(self._learned)
        return list(dict.fromkeys([*attached, *learned, *self._endpoint.referred, *self._given]))

    async def _ask(self, method: Method[Request, Reply], request: Request, limit: float) -> Reply:
        async def attempt(address: str, on_overdue: OnOverdue) -> Reply:
            attached = self._attached
            if attached and attached[0] == address:
                host = attached[1]
            else:
                host = await self._endpoint.discover(address, on_overdue)
            try:
                async with open_background() as nursery:
                    nursery.start_soon(_call_later, _SLOW_ANSWER, on_overdue)
                    reply = await self._endpoint.calls.call(host, method, request, on_overdue)
            except Unreachable:
                if self._attached == (address, host):
                    self._attached = None  # another host may be at that address by now
                raise
            if self._attached in (None, attached):  # unless it has just found a better one
                self._attached = address, host
            self._patron = self._patron or host
            return reply

        ask_any = functools.partial(first_address, self.random, self._addresses, attempt)
        tried = address_book.listing(self._addresses())
        try:
            return await persist(self.random, ask_any, limit, f"no answer from {tried}")
        except Unavailable as error:
            if type(error) is Unavailable and (causes := self._endpoint.world.send_errors()):
                raise Unavailable("; ".join([str(error), *causes])) from None
            raise


async def _call_later(seconds: float, callback: Callable[[], None]) -> None:
    await trio.sleep(seconds)
    callback()


@asynccontextmanager
async def open_client_router(
    endpoint: Endpoint, contacts: Sequence[str], *, optional: bool = False
) -> AsyncIterator[ClientRouter]:
    """If a host is `optional`, it waits only briefly for one, and attaches once one is needed."""
    saved = await address_book.load(endpoint.world.disk)
    if not (addresses := [*contacts, *saved.addresses]):
        raise Unavailable("no host's address is known: start a host, or give a contact")
    router = ClientRouter(endpoint, addresses)
    if optional:
        with suppress(Unavailable), trio.move_on_after(_OPTIONAL_ATTACH_TIMEOUT):
            await router.learn_hosts()
    else:
        await router.learn_hosts()
    async with open_background() as nursery:
        nursery.start_soon(router.keep_learning)
        nursery.start_soon(router.keep_patron)
        nursery.start_soon(router.keep_company)
        yield router
