"""The root group's table, and the registry of other groups that it holds.

A group is created in three steps, of which any host can finish the last. Some hosts each make an
empty replica. The root group records those as the founders, unless it has a record by that name.
The founders are then told. So a name never has two groups, whatever crashes and whoever races.
"""

import contextlib
from typing import Any

import trio

from ringway.metadata.protocol import ROOT, GroupRecord, OpenGroup
from ringway.raft import (
    SERIAL_SIZE,
    Epoch,
    GroupClient,
    GroupSpec,
    RaftHost,
    configuration_of,
    contacts_in,
    voters_among,
)
from ringway.raft.protocol import FOUND, Founding
from ringway.service import HostContext
from ringway.table import Changed, Commit, Table, TableMachine
from ringway_overlay import codec
from ringway_overlay.access import HOST, Chain
from ringway_overlay.errors import Denied, Error, Malformed, TooLarge, Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Remote
from ringway_overlay.tasks import SingleFlight, for_each

MAX_GROUPS = 2000  # in a network, past which only a host's rights create one

_GROUPS, _ID = "groups/", "id"
_SPARE_CANDIDATES = 3  # hosts that are considered for a new group, beyond its voters
_LOOKUP_TIMEOUT = 2.0  # for those, after which the root group's own hosts will do
_FOUNDER_TIMEOUT = 3.0
_CREATION_WAIT = 20.0  # for a group that another peer is to create


class RootMachine(TableMachine):
    kind = ROOT.name

    @classmethod
    def admit(cls, chain: Chain, group: str, *, creating: bool = False) -> None:
        if creating or not chain.allows(HOST):
            raise Denied("only hosts use the root group, and none creates it")

    @classmethod
    def check(cls, chain: Chain, group: str, request: Any) -> None:
        """Whoever is admitted may do anything."""


class GroupRegistry:
    def __init__(self, context: HostContext, raft: RaftHost, root: GroupClient) -> None:
        self._context, self._raft, self._table = context, raft, Table(root)
        self._creations = SingleFlight[str, GroupSpec](context.start)

    async def found_root(self) -> None:
        if not self._raft.driver.stored(ROOT.name):
            await self._raft.admin.restart(ROOT, Epoch(0, self._context.world.secret(SERIAL_SIZE)))

    async def open(self, caller: Remote, request: OpenGroup) -> GroupSpec | None:
        """Only the root group's word shows that there is no such group."""
        name, wanted, key = request.name, request.create, _GROUPS + request.name
        self._raft.driver.machine_of(name).admit(caller.chain, name, creating=bool(wanted))
        if wanted and (wanted.name != name or wanted.voters not in (3, 5)):
            raise Malformed("a group has 3 voters or 5, and the name that it is opened by")
        if (replica := self._raft.driver.running.get(name)) and replica.record.applied > 1:
            return replica.record.group
        page = await self._table.get(key)
        if request.wait and not page.rows:
            with trio.move_on_after(_CREATION_WAIT):
                await self._table.changes(key, page.revision, wait=True)
            page = await self._table.get(key)
        if page.rows:
            return await self._finish(codec.decode(page.rows[0].value or b"", GroupRecord))
        if not wanted:
            return None
        if caller.chain.tenant and len(await self.records()) >= MAX_GROUPS:
            raise TooLarge(f"clients create at most {MAX_GROUPS:,} Raft groups in a network")
        return await self._creations.join(name, lambda: self._create(wanted))

    async def records(self) -> list[GroupRecord]:
        rows = (await self._table.list(_GROUPS)).rows
        return [codec.decode(row.value or b"", GroupRecord) for row in rows]

    async def record(self, record: GroupRecord) -> None:
        await self._table.commit(Commit([(_GROUPS + record.group.name, codec.encode(record))], []))

    async def _create(self, group: GroupSpec) -> GroupSpec:
        root_id = await self._put_if_absent(_ID, self._context.world.secret(SERIAL_SIZE))
        epoch, root_hosts = Epoch(self._table.group.epoch, root_id), self._table.group.members
        hosts = {host.id: host for host in [*await self._candidates(group), *root_hosts]}
        size = min(voters_among(len(hosts), group.voters), len(hosts))
        founders = await self._raft.rebalancer.recruit(group, epoch, 0, hosts.values(), size)
        if 2 * len(founders) <= min(group.voters, len(root_hosts), 3):
            # Its hosts may have refused because another host has just created it.
            if not (rows := (await self._table.get(_GROUPS + group.name)).rows):
                raise Unavailable(f"too few hosts can take the new group {group.name}")
            stored = rows[0].value or b""
        else:
            ours = codec.encode(GroupRecord(group, epoch, configuration_of(founders)))
            stored = await self._put_if_absent(_GROUPS + group.name, ours)
        return await self._finish(codec.decode(stored, GroupRecord))

    async def _candidates(self, group: GroupSpec) -> list[Contact]:
        key, count = Id.of(group.name.encode()), group.voters + _SPARE_CANDIDATES
        with contextlib.suppress(Unavailable), trio.move_on_after(_LOOKUP_TIMEOUT):
            return await self._context.router.holders(key, count)
        return []

    async def _finish(self, record: GroupRecord) -> GroupSpec:
        """Tell the founders, unless that is known to be done. One that hears is enough."""
        name, founders, told = record.group.name, record.founders, list[bool]()

        async def tell(host: Contact) -> None:
            assert founders
            with contextlib.suppress(Error), trio.move_on_after(_FOUNDER_TIMEOUT):
                told.append(await self._context.router.call(host, FOUND, Founding(name, founders)))

        if founders:
            await for_each(contacts_in(founders), tell)
            if 2 * sum(told) > len(founders.voters):
                await self.record(GroupRecord(record.group, record.epoch, None))
        return record.group

    async def _put_if_absent(self, key: str, value: bytes) -> bytes:
        """Return the value that the key has."""
        while not (rows := (await self._table.get(key)).rows):
            with contextlib.suppress(Changed):
                await self._table.commit(Commit([(key, value)], [(key, 0)]))
                return value
        return rows[0].value or b""
