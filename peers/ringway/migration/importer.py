"""The steps of the import. Each is recorded in a Raft group, so any host can go on from there.

    define   each old mailbox gets a definition, flagged as importing. A row then says that all have
    copy     a page of events at a time goes to the mailbox's group, or to the retained events'
    open     the flag is cleared, or for retained events a row says that they are imported
    remove   the old buckets are removed like any other, which gives their disk back

A group takes a page only if it follows on from the last, and none after the end. So it does no harm
that two hosts import at once, and what is acknowledged or cleared afterwards cannot come back. The
root group's leader does the work only so that the other hosts need not.
"""

import contextlib
import functools
import itertools
import logging
from collections.abc import Awaitable, Callable
from typing import NoReturn

import trio
from msgspec.structs import replace

from ringway.metadata import ROOT
from ringway.migration.merging import merge_copies
from ringway.migration.old_rows import DEFINITIONS as OLD_DEFINITIONS
from ringway.migration.old_rows import OldDefinition, OldEvent, OldLimits, OldRef
from ringway.migration.reading import OldShards, ReadOldLetters
from ringway.pubsub.protocol import Origin, Published
from ringway.raft import RAFT_SERVICE, GroupClients
from ringway.raft.membership.recovery import all_hosts
from ringway.service import HostContext
from ringway.store import names
from ringway.store.hosting import StoreServer
from ringway.store.protocol import REMOVE, Existing, Remove
from ringway.streams.commands import Import, ImportedBatch, ImportProgress
from ringway.streams.definition import (
    MAILBOX,
    Address,
    Definition,
    Limits,
    NoSuchMailbox,
    Ref,
    Settings,
    wall_microseconds,
)
from ringway.streams.events import (
    PIECES_ID_SIZE,
    EventBatch,
    EventNote,
    Pieces,
    StoredEvent,
    split_off_data,
)
from ringway.streams.group import EventGroupClient, stream_group
from ringway.streams.hosting.imports import MAILBOX_DEFINITIONS, RETAINED_EVENTS
from ringway.streams.hosting.registry import DEFINITIONS, FORMAT, Registry
from ringway.streams.retained.client import retained_group
from ringway.streams.retained.commands import RETAINED
from ringway_overlay import codec
from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.packing import pack
from ringway_overlay.tasks import Backoff, for_each, open_background, open_nursery

_PAGES_AT_ONCE = 8  # of all mailboxes. Each is 256 KiB, or one large event
_DEFINITIONS_AT_ONCE = 256  # in one commit, and so far fewer bytes than that can take
_LEADER_CHECK_INTERVAL = 0.25
_FIRST_RETRY_DELAY, _LONGEST_RETRY_DELAY = 0.1, 5.0
_WARNING_DELAY = 30.0  # for which a step fails, before the log says why
_LINGER = 1.0  # for which an idle client of a group keeps its stream

_log = logging.getLogger("ringway")


class Importer:
    def __init__(self, context: HostContext, store: StoreServer, registry: Registry) -> None:
        self._context, self._store, self._registry = context, store, registry
        self._cache, self._old = registry.cache, OldShards(context, store)
        self._pages = trio.CapacityLimiter(_PAGES_AT_ONCE)
        self._opening = trio.Lock()  # or the changes to definitions would outrun each other
        self._groups = GroupClients(context)
        self._cache.rows.subscribe(MAILBOX_DEFINITIONS.done, self._drop_old_definitions)
        self._cache.rows.subscribe(DEFINITIONS, self._on_definition)

    async def run(self) -> NoReturn:
        raft = self._context.service(RAFT_SERVICE).host
        assert raft, "it comes with the registry"
        while True:
            while not self._has_work():
                await self._store.catalog.changed.wait()
            replica = raft.driver.running.get(ROOT.name)
            if leadership := replica and replica.leadership:
                async with open_background() as nursery:
                    nursery.start_soon(self._import_all, nursery.cancel_scope.cancel)
                    await leadership.ended.wait()
            await trio.sleep(_LEADER_CHECK_INTERVAL)

    def _has_work(self) -> bool:
        has_old_bucket = any(name in self._store.catalog.buckets for name in names.BUILT_IN)
        return has_old_bucket or bool(self._importing())

    def _importing(self) -> list[Ref]:
        return [each.ref for each in self._registry.entries() if each.definition.importing]

    def _on_definition(self, key: str, _: bytes | None) -> None:
        """A recovery of the root group may set a flag again, after the old buckets have gone."""
        if (entry := self._registry.get(key)) and entry.definition.importing:
            self._store.catalog.changed.notify()

    def _drop_old_definitions(self, *_: object) -> None:
        self._store.catalog.generations.note_removed(OLD_DEFINITIONS.bucket, everywhere=True)

    async def _import_all(self, on_done: Callable[[], None]) -> None:
        async def mailboxes() -> None:
            await self._persist("the list of mailboxes", self._define)
            await for_each(self._importing(), mailbox)
            await self._persist("removing the old mailboxes", self._remove, names.MAILBOXES)

        async def mailbox(ref: Ref) -> None:
            await self._persist(str(ref), self._import_mailbox, ref)

        async def retained() -> None:
            await self._persist("the retained events", self._import_retained)
            await self._persist("removing the old retained events", self._remove, names.RETAINED)

        await self._persist("the root group", self._cache.catch_up)
        with contextlib.suppress(Unavailable):  # `recover` may have founded the group without this
            await merge_copies(self._store.context, await all_hosts(self._context))
        buckets = self._store.catalog.buckets
        async with open_nursery() as nursery:
            if names.MAILBOXES in buckets or self._importing():
                nursery.start_soon(mailboxes)
            if names.RETAINED in buckets:
                nursery.start_soon(retained)
        _log.info("the mailboxes and retained events of Ringway 0.1.0 are imported")
        on_done()

    async def _persist(
        self, what: str, step: Callable[..., Awaitable[None]], *args: object
    ) -> None:
        backoff = Backoff(self._context.world.random, _FIRST_RETRY_DELAY, _LONGEST_RETRY_DELAY)
        warn_from, warned_of = trio.current_time() + _WARNING_DELAY, ""
        while True:
            try:
                return await step(*args)
            except Error as error:
                if trio.current_time() > warn_from and str(error) != warned_of:
                    warned_of = str(error)
                    _log.warning("the import from Ringway 0.1.0 waits for %s: %s", what, error)
            await backoff.wait()

    async def _define(self) -> None:
        """Nobody else changes a definition meanwhile, so a name that has one needs no other."""
        cache, registry = self._cache, self._registry
        await cache.catch_up()
        old = await self._old.definitions() if MAILBOX_DEFINITIONS.is_awaited(cache) else []
        while MAILBOX_DEFINITIONS.is_awaited(cache):
            new = (each for each in old if not registry.named(MAILBOX, each.address.ref.name))
            if some := [*itertools.islice(new, _DEFINITIONS_AT_ONCE)]:
                await registry.write(_definition(each, registry.next_serial()) for each in some)
            else:
                await cache.commit({MAILBOX_DEFINITIONS.done: b""})

    async def _import_mailbox(self, ref: Ref) -> None:
        registry, repeats = self._registry, None

        async def read(after: str) -> Import:
            nonlocal repeats
            page = await self._old.letters(ReadOldLetters(old, after, repeats))
            repeats, through = page.repeats, page.events[-1].key if page.events else None
            letters = [_buried_if_spent(each, limits) for each in page.events]
            return Import(after, through, await self._batches(group, letters), page.expired)

        if not ((entry := registry.get(ref.key)) and (serial := entry.definition.importing)):
            return
        old, limits = OldRef(ref.name, serial), entry.settings.limits
        group = stream_group(self._groups, ref)
        async with self._pages:
            await registry.configure(ref)
        with contextlib.suppress(NoSuchMailbox):
            await self._copy(group, read)
        async with self._opening:
            while (entry := registry.get(ref.key)) and entry.definition.importing:
                await registry.write([replace(entry.definition, importing=None)])

    async def _import_retained(self) -> None:
        async def read(after: str) -> Import:
            events, through = await self._old.retained(after)
            return Import(after, through if events else None, await self._batches(group, events))

        if RETAINED_EVENTS.is_awaited(self._cache):
            await self._registry.groups.find_or_create(RETAINED)
            group = retained_group(self._groups)
            await self._copy(group, read)
            await self._cache.commit({RETAINED_EVENTS.done: b""})

    async def _copy(
        self, group: EventGroupClient, read: Callable[[str], Awaitable[Import]]
    ) -> None:
        group.linger = _LINGER
        send = functools.partial(group.request, kind=ImportProgress, is_command=True)
        progress = await send(Import("", "", []))
        while not progress.is_done:
            async with self._pages:
                progress = await send(await read(progress.cursor))

    async def _batches(
        self, group: EventGroupClient, events: list[OldEvent]
    ) -> list[ImportedBatch]:
        """It uploads the data of large events. The group gives positions."""

        async def stored(event: OldEvent) -> StoredEvent:
            (item, data), pieces = split_off_data(pack(codec.decode(event.item, Published))), None
            if data:
                pieces = Pieces(world.secret(PIECES_ID_SIZE), len(data))
                await group.upload(pieces, data, lambda: None)
            return StoredEvent(0, item, EventNote(event.deliveries, pieces=pieces))

        world, batches = self._context.world, []
        alike = itertools.groupby(events, lambda e: (e.publisher, e.sender, e.age, e.is_dead))
        for (publisher, sender, age, is_dead), some in alike:
            origin, time = Origin(publisher, b"", sender), wall_microseconds(world, age)
            batch = EventBatch(origin, time, 0).of([await stored(each) for each in some])
            batches.append(ImportedBatch(batch, round(1000 * age), is_dead))
        return batches

    async def _remove(self, bucket: str) -> None:
        if bucket in self._store.catalog.buckets:
            answer = await self._store.answer(REMOVE, Remove(bucket, Existing(1, None)))
            if not isinstance(answer, Existing):
                raise Unavailable(answer.reason)


def _definition(old: OldDefinition, serial: int) -> Definition:
    """0.1.0 did not record whether an `ack_timeout` was set, so its default counts as not set."""
    ref, limits = old.address.ref, old.limits
    address = Address(Ref(MAILBOX, ref.name, serial), old.address.interest, old.address.limiting)
    timeout = None if limits.ack_timeout == OldLimits().ack_timeout else limits.ack_timeout
    new = Limits(
        limits.max_events, limits.max_bytes, limits.max_age, timeout, limits.max_deliveries
    )
    return Definition(FORMAT, Settings(address, new), old.creator, importing=ref.serial)


def _buried_if_spent(letter: OldEvent, limits: Limits) -> OldEvent:
    """The reader that had its last delivery has gone. 0.1.0 counted a dead letter's anew."""
    is_spent = not letter.is_dead and letter.deliveries >= limits.max_deliveries
    return replace(letter, deliveries=0, is_dead=True) if is_spent else letter
