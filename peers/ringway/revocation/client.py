"""Any peer's part in revocation: asking for one, and, on a client, hearing of all."""

import contextlib
from collections.abc import Iterable
from typing import NoReturn

import trio

from ringway.placement import REQUEST_TIMEOUT, Locator, Redirect
from ringway.revocation.protocol import (
    EXPIRED,
    IN_USE,
    LONG_POLL_TIMEOUT,
    REVOKE,
    REVOKED,
    RevocationPage,
)
from ringway_overlay.access import Chain, Revocation
from ringway_overlay.errors import BadInput, Error, Unavailable
from ringway_overlay.identity import Identity
from ringway_overlay.link import Contact, OnOverdue
from ringway_overlay.routing import Router
from ringway_overlay.rpc import Endpoint
from ringway_overlay.tasks import jittered, open_nursery

_REPLY_TIMEOUT = 2.0  # beyond a host's hold, after which we follow another
_FOLLOW_RETRY_INTERVAL = 0.25
_HOSTS_AT_ONCE = 64
_REDIRECT_HOSTS = 8
_LAST_HOSTS = (
    "every host in reach would end with that capability, and none would be left to enforce it: "
    "first start one from another ticket"
)


class RevocationClient:
    def __init__(self, endpoint: Endpoint, router: Router) -> None:
        self._endpoint = endpoint
        self._rpc = endpoint.rpc
        self._trust = endpoint.trust
        self._router = router
        self._locator = Locator(endpoint.contact, router)

    async def revoke(self, target: Chain, more_keys: Iterable[Identity] = ()) -> None:
        """Return once the hosts in reach have it on disk."""
        own, credentials = self._trust.require(), self._trust.credentials
        if target.root != own.root:
            raise BadInput("that ticket is for another network")
        if target.id in own.ids:
            raise BadInput("this peer's own capability comes from that one, and would end with it")
        keys = [*more_keys, *credentials.forebears, credentials.identity]
        signed = bytes(Revocation.sign(target, keys))

        async def attempt(host: Contact, on_overdue: OnOverdue) -> Redirect | None:
            # A host that is being revoked cannot be relied on to tell the others.
            if target.id in (await self._endpoint.connect(host, on_overdue)).remote.chain.ids:
                others = await self._router.holders(host.id, _REDIRECT_HOSTS)
                return Redirect(_LAST_HOSTS, tuple(others), final=True)
            answer = await self._router.call(host, REVOKE, signed, on_overdue)
            return (
                None
                if answer == EXPIRED and target.has_expired(self._trust.wall_time())
                else answer
            )

        await self._locator.ask(None, 1, attempt, trio.current_time() + REQUEST_TIMEOUT)
        self._trust.revoke({target.id: target.expires})

    async def in_use(self, hosts: Iterable[Contact]) -> list[Chain]:
        """The invitations by which these hosts' peers came in, as far as the hosts answer."""
        root, limiter = self._trust.chain.root, trio.CapacityLimiter(_HOSTS_AT_ONCE)
        found: dict[bytes, None] = {}

        async def ask(host: Contact) -> None:
            async with limiter:
                with contextlib.suppress(Unavailable), trio.move_on_after(_REPLY_TIMEOUT):
                    found.update(dict.fromkeys(await self._rpc.call(host, IN_USE, None)))

        async with open_nursery() as nursery:
            for host in hosts:
                nursery.start_soon(ask, host)
        return [Chain.verify(root, each) for each in found]

    async def catch_up(self) -> tuple[RevocationPage, Contact]:
        """Learn all that some host knows."""
        return await self._locator.ask(
            None, 1, self.learn_from, trio.current_time() + REQUEST_TIMEOUT
        )

    async def learn_from(
        self, host: Contact, on_overdue: OnOverdue | None = None
    ) -> RevocationPage:
        news = await self._rpc.call(host, REVOKED, None, on_overdue)
        while self._take(news).more:
            news = await self._rpc.call(host, REVOKED, news.cursor, on_overdue)
        return news

    async def follow(self, start: tuple[RevocationPage, Contact] | None) -> NoReturn:
        """A call is always waiting at some host, which answers it as soon as it has news."""
        while True:
            with contextlib.suppress(Error):
                news, host = start or await self.catch_up()
                with trio.CancelScope() as patience:
                    while True:
                        patience.deadline = trio.current_time() + LONG_POLL_TIMEOUT + _REPLY_TIMEOUT
                        news = self._take(await self._rpc.call(host, REVOKED, news.cursor))
            start = None
            await trio.sleep(jittered(self._router.random, _FOLLOW_RETRY_INTERVAL))

    def _take(self, news: RevocationPage) -> RevocationPage:
        self._trust.revoke(news.revoked)
        return news
