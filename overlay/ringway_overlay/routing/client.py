"""Routing for a client: it asks a host, and moves to another when that one is slow or dead."""

import functools
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

import trio

from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, NotAdmitting, OnOverdue, Remote, Unreachable
from ringway_overlay.routing import address_book
from ringway_overlay.routing.geometry import Reply, Request
from ringway_overlay.routing.hedging import first_address
from ringway_overlay.routing.messages import HOLDERS, HOSTS, LOOKUP, Holders, Route
from ringway_overlay.routing.router import LOOKUP_TIMEOUT
from ringway_overlay.rpc import Endpoint, Method
from ringway_overlay.tasks import Future, Signal, open_background, retry

ATTACH_TIMEOUT = 10.0  # for any host to answer

_OPTIONAL_ATTACH_TIMEOUT = 1.0
_RELEARN_INTERVAL, _RELEARN_JITTER = 60.0, 1.0  # between fetches of the list of hosts
_MAX_SPARE_HOSTS = 7  # remembered beside a host that says it is alone
_HOST_CHECK_INTERVAL = 5.0  # of silence, before the attached host is pinged
_HEDGE_DELAY = 3.0  # before a second host is asked: the first may be cut off from the holders
_HOST_SEARCH_TIMEOUT, _HOST_SEARCH_INTERVAL = 2.0, 10.0  # for a host that is not alone

_log = logging.getLogger("ringway")


class ClientRouter:
    """A `Router` with no table: it puts each lookup to a host.

    Lookups go first to the preferred host, which is whichever answered first last time. The
    attached host is the one that relays events for this client. Others are told of it, so it
    changes only when it dies, or the direct path to it breaks.
    """

    cut_off = False  # a client that reaches no host fails outright

    def __init__(self, endpoint: Endpoint, addresses: Sequence[str]) -> None:
        self.random = endpoint.world.random
        self._endpoint = endpoint
        self._given = list(addresses)
        self._learned: list[Contact] = []
        self._host_is_alone = Signal()
        self._preferred: tuple[str, Contact] | None = None  # the last host to answer first
        self._attached_host: Contact | None = None
        self._attached_host_wanted = Signal()
        self._host_has_left = Signal()
        endpoint.rpc.on_left.append(self._on_left)

    async def lookup(self, key: Id) -> Route:
        return (await self._ask(LOOKUP, key, LOOKUP_TIMEOUT)).as_route(key)

    async def holders(self, key: Id, count: int) -> list[Contact]:
        holders = await self._ask(HOLDERS, Holders(key, count), LOOKUP_TIMEOUT)
        if len(holders) == 1 < count:
            self._host_is_alone.notify()
        return holders

    def known_hosts(self) -> list[Contact]:
        return self._learned

    def attached_host(self) -> Contact | None:
        self._attached_host_wanted.notify()
        return self._attached_host

    async def call(
        self,
        to: Contact,
        method: Method[Request, Reply],
        request: Request,
        on_overdue: OnOverdue | None = None,
    ) -> Reply:
        return await self._endpoint.rpc.call(to, method, request, on_overdue)

    def start(
        self,
        to: Contact,
        method: Method[Request, Reply],
        request: Request,
        on_overdue: OnOverdue | None = None,
    ) -> Future[Reply]:
        return self._endpoint.rpc.start(to, method, request, on_overdue)

    async def learn_hosts(self) -> None:
        hosts = await self._ask(HOSTS, None, ATTACH_TIMEOUT)
        if len(hosts) == 1:  # that host may be cut off, so keep the addresses of some others
            hosts += [each for each in self._learned if each.id != hosts[0].id][:_MAX_SPARE_HOSTS]
        self._learned = hosts
        await address_book.save(self._endpoint.world.disk, self._addresses())

    async def keep_learning(self) -> None:
        while True:
            await self._host_has_left.wait_at_most(_RELEARN_INTERVAL)
            await trio.sleep(_RELEARN_JITTER * self.random.random())
            with suppress(Error):
                await self.learn_hosts()

    async def watch_attached_host(self) -> None:
        while True:
            await self._attached_host_wanted.wait()
            with suppress(Error):
                await self._check_attached_host()
            await trio.sleep(_HOST_CHECK_INTERVAL)

    async def seek_connected_host(self) -> None:
        """A host that is alone may be cut off from others that we can still reach."""

        async def try_address(address: str) -> None:
            with suppress(Error):
                host = await self._endpoint.discover(address)
                if len(await self._endpoint.rpc.call(host, HOSTS, None)) > 1:
                    self._preferred = address, host
                    nursery.cancel_scope.cancel()

        while True:
            await self._host_is_alone.wait()
            async with open_background() as nursery:
                for address in self._addresses()[1:]:
                    nursery.start_soon(try_address, address)
                await trio.sleep(_HOST_SEARCH_TIMEOUT)
            await trio.sleep(_HOST_SEARCH_INTERVAL)

    async def _check_attached_host(self) -> None:
        endpoint, host = self._endpoint, self._attached_host
        if host and trio.current_time() > endpoint.last_heard(host.id) + _HOST_CHECK_INTERVAL:
            try:
                await endpoint.ping(host)
            except Unreachable:
                _log.info("host %s does not answer, so this client moves to another", host)
                self._attached_host = None
        if host and endpoint.is_linked(host.id) and not endpoint.is_linked_directly(host.id):
            _log.info("host %s is reached only by a detour, so this client moves to another", host)
            self._attached_host = self._preferred = None  # that host could not forward to us
        if not self._attached_host:
            await self.learn_hosts()

    def _on_left(self, peer: Remote) -> None:
        """If hosts are being replaced, we must know a new one before the last old one goes."""
        if peer.is_host:
            self._host_has_left.notify()

    def _addresses(self) -> list[str]:
        preferred = [self._preferred[0]] if self._preferred else []
        learned = address_book.addresses_of(self._learned)
        return list(dict.fromkeys([*preferred, *learned, *self._endpoint.referred, *self._given]))

    async def _ask(self, method: Method[Request, Reply], request: Request, limit: float) -> Reply:
        turned_away: NotAdmitting | None = None  # such a host may admit us at the next try

        async def attempt(address: str, on_overdue: OnOverdue) -> Reply:
            nonlocal turned_away
            preferred = self._preferred
            if preferred and preferred[0] == address:
                host = preferred[1]
            else:
                host = await self._endpoint.discover(address, on_overdue)
            try:
                async with open_background() as nursery:
                    nursery.start_soon(_call_later, _HEDGE_DELAY, on_overdue)
                    reply = await self._endpoint.rpc.call(host, method, request, on_overdue)
            except Unreachable as error:
                turned_away = error if isinstance(error, NotAdmitting) else turned_away
                if self._preferred == (address, host):
                    self._preferred = None  # another host may be at that address by now
                raise
            if self._preferred in (None, preferred):  # unless a better host has just been found
                self._preferred = address, host
            self._attached_host = self._attached_host or host
            return reply

        ask_any = functools.partial(first_address, self.random, self._addresses, attempt)
        tried = address_book.listing(self._addresses())
        try:
            return await retry(self.random, ask_any, limit, f"no answer from {tried}")
        except Unavailable as error:
            if type(error) is Unavailable and turned_away:
                raise Unavailable(f"not admitted within {limit:.0f} s: {turned_away}") from None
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
    """If a host is `optional`, wait only briefly for one, and attach later when it is needed."""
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
        nursery.start_soon(router.watch_attached_host)
        nursery.start_soon(router.seek_connected_host)
        yield router
