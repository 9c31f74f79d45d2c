"""Pulling from a client's copy.

A client that may write all of a bucket is believed about that bucket's history. But its pages must
be ones that a replica could have cut, so that ours can still be read, written and copied.
"""

import sqlite3
import weakref

import trio

from ringway.store.hosting.disk_quota import DiskQuota
from ringway.store.names import check_key
from ringway.store.protocol import MAX_WRITERS, UPLOAD
from ringway.store.shard import Copier, Replica, ReplicaSet, Vector, covers, joined
from ringway.store.shard.records import Page
from ringway.store.shard.transfer import Pull, Pulled
from ringway.store.shard.vectors import beyond
from ringway_overlay.errors import Malformed, TooLarge
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.rpc import Rpc

_MAX_COUNTER = 2**48  # beyond any true count, yet so far below the limit that a writer can go on
_MAX_SIBLINGS = 1000  # concurrent versions of one uploaded key


class Uploads:
    """Takes one upload at a time from each client, within the disk quota."""

    def __init__(self, rpc: Rpc, replicas: ReplicaSet, quota: DiskQuota) -> None:
        self._rpc = rpc
        self._quota = quota
        self._copier = Copier(replicas, self._fetch)
        self._locks = weakref.WeakValueDictionary[Id, trio.Lock]()
        self._validators: dict[Id, _UploadValidator] = {}

    async def take(self, replica: Replica, client: Contact, goal: Vector) -> None:
        async with self._locks.setdefault(client.id, trio.Lock()):
            self._validators[client.id] = _UploadValidator(replica)
            try:
                await self._copier.catch_up(replica, client, goal)
            except sqlite3.IntegrityError:
                raise Malformed("the upload has two versions under one dot") from None
            finally:
                del self._validators[client.id]

    async def _fetch(self, client: Contact, pull: Pull) -> Pulled:
        pulled = await self._rpc.call(client, UPLOAD, pull)
        if len(pulled.pages) > 1:
            raise Malformed("the upload has pages that were not asked for")
        for page in pulled.pages:
            self._validators[client.id].check(page)
            await self._quota.take(pull.bucket, page.items)
        return pulled


class _UploadValidator:
    """Checks the pages of one upload, in order."""

    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._claimed: Vector = {}  # by the page before

    def check(self, page: Page) -> None:
        """The replica adopts the last page's vector, so each must cover the one before."""
        ours, theirs = self._replica.vector, page.vector
        if not covers(theirs, self._claimed):
            raise Malformed("the upload's vector goes backwards")
        self._claimed = theirs
        if any(counter > _MAX_COUNTER for counter in beyond(theirs, ours).values()):
            raise Malformed("the upload counts more writes than there can have been")
        if len(joined(ours, theirs)) > max(len(ours), MAX_WRITERS):
            raise TooLarge(f"a bucket takes uploads from at most {MAX_WRITERS:,} writers")
        if not (covers(theirs, page.reaped) and all(page.reaped.values())):
            raise Malformed("the upload has reaped writes that it never had")
        for item in page.items:
            check_key(item.key)
            if item.counter > theirs.get(item.writer, 0):
                raise Malformed("the upload has a version beyond its own vector")
            if len(item.siblings) > _MAX_SIBLINGS:
                raise TooLarge(f"an uploaded key has at most {_MAX_SIBLINGS:,} values")
