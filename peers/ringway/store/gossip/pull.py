"""Asking partners for writes, on behalf of a session that cannot wait for their rumour."""

import functools

import trio

from ringway.store.gossip.mongering import RumourMonger
from ringway.store.gossip.protocol import INQUIRE, Inquiry, Rumour, whole_shard
from ringway.store.shard import Replica, Vector
from ringway.store.shard.vectors import beyond
from ringway_overlay.errors import Error
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Remote
from ringway_overlay.rpc import Rpc
from ringway_overlay.tasks import Spawn

_PARTNERS_PER_PULL = 4
_PULL_WAIT = 0.1  # for the replica to advance, before the caller may ask further partners


class OnDemandPull:
    """Asks a few partners at a time what they have beyond a replica, and pulls that."""

    def __init__(self, rpc: Rpc, monger: RumourMonger, start: Spawn) -> None:
        self._router, self._replicas = monger.router, monger.replicas
        self._monger = monger
        self._start = start
        self._under_way: set[tuple[str, Id]] = set()
        rpc.serve(INQUIRE, self._on_inquiry)

    async def ask_around(self, replica: Replica) -> None:
        """Ask the next few partners. Return soon, or when the replica advances by whatever means.

        The asking goes on meanwhile, so a dead partner or a large value holds no caller up.
        """
        before = replica.vector
        for host in self._monger.partners.next(_PARTNERS_PER_PULL):
            if (key := (replica.shard.bucket, host.id)) not in self._under_way:
                self._start(functools.partial(self._ask, host, replica))
                self._under_way.add(key)
        with trio.move_on_after(_PULL_WAIT):
            while replica.vector is before:
                await self._replicas.changed.wait()

    async def _ask(self, host: Contact, replica: Replica) -> None:
        bucket = replica.shard.bucket
        try:
            ahead = await self._router.call(host, INQUIRE, Inquiry(bucket, replica.vector))
            await self._monger.hear(host, [Rumour(bucket, claim=ahead)])
        except Error:
            pass  # the caller asks again, and others
        finally:
            self._under_way.remove((bucket, host.id))

    def _on_inquiry(self, _: Remote, inquiry: Inquiry) -> Vector:
        replica = self._replicas.get(whole_shard(inquiry.bucket))
        return beyond(replica.vector, inquiry.have) if replica else {}
