"""A peer's use of mailboxes: making and removing them, and keeping its readers."""

import functools
from typing import Any, TypeVar

from ringway.content import Selector, check_name
from ringway.mailbox import protocol
from ringway.mailbox.definition import Limits, NoSuchMailbox, shard_for
from ringway.mailbox.protocol import MAILBOX, Define, Gone, Status
from ringway.mailbox.reader import Reader
from ringway.permissions import Permission
from ringway.pubsub import SUB
from ringway.pubsub.protocol import Interest
from ringway.service import PeerContext
from ringway_overlay.errors import Denied
from ringway_overlay.link import Remote

T = TypeVar("T")


class Mailboxes:
    """The client of the mailbox service, behind a peer's methods for mailboxes."""

    def __init__(self, context: PeerContext) -> None:
        self._context = context
        self._readers: dict[int, Reader] = {}
        context.rpc.serve(protocol.PRESENT, self._on_present)

    async def create(self, name: str, selector: Selector, limits: dict[str, Any]) -> None:
        name, given = self._admit(name), {k: v for k, v in limits.items() if v is not None}
        checked = Limits().but(given)
        Permission.of(self._context.trust.require(), SUB).require_pattern(selector.pattern)
        request = Define(name, Interest.of(selector), {k: getattr(checked, k) for k in given})
        await self._context.ask(protocol.DEFINE, request)

    async def remove(self, name: str) -> None:
        _found(name, await self._context.ask(protocol.REMOVE, self._admit(name)))

    async def names(self) -> list[str]:
        if not self._context.trust.require().allows(MAILBOX):
            raise Denied(f"the right {MAILBOX}: is missing")
        return (await self._context.ask(protocol.NAMES, None)).names

    async def status(self, name: str) -> Status:
        name = self._admit(name)
        reply = await self._context.ask(protocol.STATUS, name, shard_for(name).position)
        return _found(name, reply)

    async def open(self, name: str, lane: str) -> Reader:
        name, number = self._admit(name), self._context.world.random.getrandbits(62)
        reply = await self._context.ask(protocol.OPEN, name, shard_for(name).position)
        reader = self._readers[number] = Reader(self._context, _found(name, reply), lane, number)
        self._context.start(functools.partial(self._keep, number))
        return reader

    async def finish(self) -> None:
        """A reader whose block was cancelled may still have acknowledgements to send."""
        readers = list(self._readers.values())
        still_open = [reader for reader in readers if not reader.is_leaving]
        for reader in readers:
            reader.leave()
            await reader.has_left.wait()
        for reader in still_open:  # no end of a block will report their failure
            await reader.flush()

    def _admit(self, name: str) -> str:
        Permission.of(self._context.trust.require(), MAILBOX).require_name(name := check_name(name))
        return name

    async def _keep(self, number: int) -> None:
        await self._readers[number].keep_settling()
        del self._readers[number]

    async def _on_present(self, _: Remote, number: int) -> bool:
        if (reader := self._readers.get(number)) and reader.is_leaving:
            await reader.has_left.wait()
        return bool(reader and not reader.is_leaving)


def _found(name: str, reply: T | Gone) -> T:
    if isinstance(reply, Gone):
        raise NoSuchMailbox(f"there is no mailbox named {name}")
    return reply
