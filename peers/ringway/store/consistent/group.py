"""A peer's client of a consistent bucket's Raft group, which notices the bucket's removal."""

import contextlib
from typing import NoReturn

import trio

from ringway.raft import GroupAccess, GroupClient
from ringway.store.client import StoreClient
from ringway.store.generations import parse, plain_name
from ringway.store.names import group_of
from ringway.store.protocol import CONSISTENT, Describe
from ringway.table import Table
from ringway_overlay.errors import BadInput, Unavailable

_FIRST_CHECK_DELAY, _CHECK_INTERVAL = 0.5, 2.0  # while no leader is found


class BucketGroupClient(GroupClient):
    """A removed bucket's group has no members left to say so, and would seem to have no majority.

    So while this client looks for a leader in vain, it also asks the store about the bucket.
    """

    def __init__(self, access: GroupAccess, store: StoreClient, stored: str) -> None:
        super().__init__(access)
        self._store, self._stored = store, stored

    async def while_leaderless(self) -> NoReturn:
        await trio.sleep(_FIRST_CHECK_DELAY)
        name, generation = parse(self._stored)
        while True:
            found = await self._store.try_to_refresh(name)
            self._store.require_not_removed(self._stored, everywhere=False)
            if found and found.recovered_at and await self._is_lost(name, generation):
                raise self._store.hosts.lost(self._stored)
            await trio.sleep(_CHECK_INTERVAL)

    async def _is_lost(self, name: str, generation: int) -> bool:
        """Only the root group can say so, which a strict request makes the host ask."""
        with contextlib.suppress(Unavailable, BadInput):
            found = await self._store.describe(Describe(name, None, fresh=True))
            agreed = found.generations.agreed
            return agreed < generation or (agreed == generation and found.settings != CONSISTENT)
        return False


def table_of(store: StoreClient, stored: str) -> Table:
    """All of a peer's handles on a bucket share one client."""
    title = f"the bucket {plain_name(stored)}"
    client = store.group_clients.of_kind(BucketGroupClient, group_of(stored), title, store, stored)
    return Table(client, on_closed=lambda: store.hosts.removed(stored, everywhere=False))
