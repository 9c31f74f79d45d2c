"""The requests that a host answers about mailboxes: each is admitted, and taken to its place."""

import contextlib

import trio

from ringway.content import check_name
from ringway.mailbox import protocol
from ringway.mailbox.definition import Ref
from ringway.mailbox.hosting.intake import Consignment
from ringway.mailbox.hosting.loans import ReaderKey
from ringway.mailbox.hosting.postbox import Postbox
from ringway.mailbox.hosting.postboxes import Postboxes
from ringway.mailbox.hosting.registry import Registry, RegistryEntry
from ringway.mailbox.protocol import MAILBOX, Full, Gone, MailboxDone, Names, Stored
from ringway.permissions import Permission
from ringway.placement import Redirect
from ringway.pubsub import PUB, SUB, quotas
from ringway.pubsub.protocol import Origin
from ringway.pubsub.validation import validate_events
from ringway.service import HostContext
from ringway.store.handlers import Redirected
from ringway.store.hosting import StoreServer
from ringway.store.hosting.primary import COST_OF_A_WRITE
from ringway_overlay.errors import Denied, Error, Malformed
from ringway_overlay.link import Contact, Remote
from ringway_overlay.tasks import open_nursery

_FEW_READERS = 16  # among more, nobody counts on their order
_ANSWER_WITHIN = 3.0

# Seconds that a tenant is charged.
_COST_OF_DEFINING = 0.01  # as it is broadcast
_COST_PER_EVENT = 2e-6


class PostOffice:
    """The server of the mailbox service. It checks rights, and passes each request on."""

    def __init__(self, context: HostContext, service: StoreServer) -> None:
        self._context = context
        self._budgets = context.budgets
        self._registry = Registry(service, context.trust)
        self._postboxes = Postboxes(service, self._registry)
        context.rpc.serve(protocol.DEFINE, service.when_ready(self._on_define))
        context.rpc.serve(protocol.REMOVE, service.when_ready(self._on_remove))
        context.rpc.serve(protocol.NAMES, service.when_ready(self._on_names))
        context.rpc.serve(protocol.STATUS, service.when_ready(self._on_status))
        context.rpc.serve(protocol.ADDRESSES, service.when_ready(self._on_addresses))
        context.rpc.serve(protocol.DEPOSIT, service.when_ready(self._on_deposit))
        context.rpc.serve(protocol.OPEN, service.when_ready(self._on_open))
        context.rpc.serve(protocol.FETCH, service.when_ready(self._on_fetch))
        context.rpc.serve(protocol.SETTLE, service.when_ready(self._on_settle))
        context.start(self._postboxes.keep_tidy)

    async def _on_define(self, caller: Remote, request: protocol.Define) -> MailboxDone:
        cost = _COST_OF_DEFINING + quotas.reading_cost_of(request.interest)
        self._admit(caller, request.name, cost)
        selector = request.interest.selector()
        (permission := self._permission(caller, SUB)).require_pattern(selector.pattern)
        creator = caller.chain.as_issued()
        await self._registry.define(request, creator, permission.limiting(selector))
        return MailboxDone()

    async def _on_remove(self, caller: Remote, name: str) -> MailboxDone | Gone:
        self._admit(caller, name, _COST_OF_DEFINING)
        return MailboxDone() if await self._registry.remove(name) else Gone()

    async def _on_names(self, caller: Remote, _: None) -> Names:
        await self._registry.refresh(ask_others=True)
        permission, names = self._permission(caller, MAILBOX), sorted(self._registry.entries)
        self._budgets.spend(caller.chain.tenant, len(names) * _COST_PER_EVENT)
        return Names([n for n in names if self._registry.live(n) and permission.allows(n, {})])

    async def _on_addresses(self, caller: Remote, request: protocol.Enquiry) -> protocol.Addresses:
        if not request.last_resort:
            await self._registry.catch_up()
            if self._context.router.cut_off:
                raise Redirected(Redirect("this host has lost contact with all the others"))
        await self._registry.refresh()
        digest, entries = self._registry.listing()
        if digest == request.digest:
            return protocol.Addresses(digest, None)
        permission = self._permission(caller, PUB)
        self._budgets.spend(caller.chain.tenant, len(entries) * _COST_PER_EVENT)
        reachable = (each for each in entries if permission.overlaps(each.pattern))
        return protocol.Addresses(digest, [each.definition.address for each in reachable])

    async def _on_deposit(self, caller: Remote, request: protocol.Deposit) -> Stored | Full | Gone:
        deadline, events = trio.current_time() + protocol.LONG_POLL_TIMEOUT, None
        while entry := await self._entry(request.mailbox):
            events = events or self._check(caller, entry, request.items)
            postbox, primary = await self._postboxes.as_primary(entry, request.after)
            consignment = Consignment(Origin.of(caller), events, request.previous)
            reply = await postbox.deposit(primary, consignment)
            if isinstance(reply, Full) and self._registry.suspension(entry):
                break  # whoever has lost the right to subscribe must not hold publishers up
            if isinstance(reply, Stored) or trio.current_time() >= deadline:
                return reply
            await postbox.has_room.wait_at_most(deadline - trio.current_time())
        return Gone()

    async def _on_status(self, caller: Remote, name: str) -> protocol.Status | Gone:
        if not (entry := await self._named(caller, name)):
            return Gone()
        postbox, primary = await self._postboxes.as_primary(entry)
        await primary.confirm()
        oldest, expired = await postbox.inspect(primary)
        totals = postbox.totals
        lent = sum(protocol.lane_of(key) == protocol.QUEUE for key, _ in postbox.loans.by_place)
        return protocol.Status(
            entry.definition.address,
            entry.definition.limits,
            creator=entry.creator.name,
            suspended=self._registry.suspension(entry),
            backlog=totals.queued,
            in_flight=min(lent, totals.queued),
            dead=totals.dead,
            expired=expired,
            size=totals.size,
            oldest=oldest,
        )

    async def _on_open(self, caller: Remote, name: str) -> protocol.Opened | Gone:
        if not (entry := await self._named(caller, name)):
            return Gone()
        self._require_entitled(caller, entry)
        postbox, primary = await self._postboxes.as_primary(entry)
        await self._call_the_roll(postbox)
        return protocol.Opened(entry.definition.ref, primary.primary)

    async def _call_the_roll(self, postbox: Postbox) -> None:
        """If a new reader follows one that has crashed, it gets that one's events first."""

        async def check(reader: ReaderKey, contact: Contact) -> None:
            with contextlib.suppress(Error), trio.move_on_after(_ANSWER_WITHIN):
                if await self._context.rpc.call(contact, protocol.PRESENT, reader[1]):
                    return
            await postbox.recall(reader)

        if len(borrowers := postbox.loans.borrowers) <= _FEW_READERS:
            async with open_nursery() as nursery:
                for reader, borrower in borrowers.items():
                    nursery.start_soon(check, reader, borrower.contact)

    async def _on_fetch(self, caller: Remote, request: protocol.Fetch) -> protocol.Fetched | Gone:
        self._admit(caller, request.turn.mailbox.name, COST_OF_A_WRITE)
        deadline = trio.current_time() + protocol.LONG_POLL_TIMEOUT
        is_new = self._context.me.id not in request.turn.received  # opened at another primary
        while entry := await self._entry(request.turn.mailbox):
            self._require_entitled(caller, entry)
            postbox, primary = await self._postboxes.as_primary(entry)
            if is_new:
                await self._call_the_roll(postbox)
                is_new = False
            fetched = await postbox.fetch(primary, caller.contact, request)
            if count := sum(len(parcel.events) for parcel in fetched.parcels):
                self._budgets.spend(caller.chain.tenant, count * _COST_PER_EVENT)
                return fetched
            if (now := trio.current_time()) >= deadline:
                # A primary that was cut off would otherwise say "no events" for ever.
                await primary.confirm()
                return fetched
            await postbox.has_events.wait_at_most(min(deadline, postbox.loans.next_due) - now)
        return Gone()

    async def _on_settle(self, caller: Remote, request: protocol.Settle) -> MailboxDone | Gone:
        self._admit(caller, request.turn.mailbox.name, COST_OF_A_WRITE)
        if not (entry := await self._entry(request.turn.mailbox)):
            return Gone()
        postbox, primary = await self._postboxes.as_primary(entry)
        await postbox.settle(primary, caller.contact, request)
        return MailboxDone()

    def _permission(self, caller: Remote, kind: str) -> Permission:
        return Permission.shown(caller.chain, kind, self._budgets)

    def _admit(self, caller: Remote, name: str, cost: float) -> None:
        self._permission(caller, MAILBOX).require_name(check_name(name))
        self._budgets.spend(caller.chain.tenant, cost)

    def _require_entitled(self, reader: Remote, entry: RegistryEntry) -> None:
        """A suspended mailbox is shown only to those who could subscribe to all that it takes."""
        if suspension := self._registry.suspension(entry):
            own, selector = self._permission(reader, SUB), entry.intent.selector
            is_narrower = set(own.limiting(selector)) - set(entry.definition.address.limiting)
            if is_narrower or not own.allows_pattern(selector.pattern):
                raise Denied(suspension)

    def _check(
        self, caller: Remote, entry: RegistryEntry, items: list[bytes]
    ) -> list[tuple[int, bytes]]:
        events = validate_events(items, caller, self._budgets)
        self._budgets.spend(caller.chain.tenant, COST_OF_A_WRITE)
        if not all(entry.intent.takes(each.subject, each.attributes) for each in events):
            raise Malformed("the event does not match the mailbox")
        return [(event.seq, item) for event, item in zip(events, items, strict=True)]

    async def _named(self, caller: Remote, name: str) -> RegistryEntry | None:
        self._admit(caller, name, COST_OF_A_WRITE)
        await self._registry.refresh()
        if not self._registry.live(name):
            await self._registry.refresh(ask_others=True)
        return self._registry.live(name)

    async def _entry(self, mailbox: Ref) -> RegistryEntry | None:
        """None only if we know of its end: it may well be that we have yet to hear of it."""
        for ask_others in (False, True):
            await self._registry.refresh(ask_others=ask_others)
            entry = self._registry.entries.get(mailbox.name)
            if entry and entry.definition.ref.serial >= mailbox.serial:
                is_live = entry.definition.ref == mailbox and not entry.definition.removed
                return entry if is_live else None
        raise Redirected(Redirect(f"no host in reach has heard of the mailbox {mailbox.name}"))
