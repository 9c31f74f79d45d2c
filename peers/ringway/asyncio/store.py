"""Buckets, watches and sessions."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, Generic

import ringway
from ringway.asyncio.base import Block, Receiving, awaited, calling_back
from ringway.bridge.handles import BaseBucket, BaseWatch
from ringway.bridge.mirror import Handle, P, described_by, immediate, making
from ringway.locks import Fenced
from ringway.store import Entry
from ringway.store.typed import V


class Watch(Block[ringway.Watch[Any]], BaseWatch[V], Receiving[Entry[V]]):
    __doc__ = ringway.Watch.__doc__

    @described_by(ringway.Watch.receive)
    async def receive(self) -> Entry[V]:
        return await self._receive()


def _making_watch(
    method: Callable[Concatenate[Any, P], ringway.Watch[V]],
) -> Callable[Concatenate[Handle[Any], P], Watch[V]]:
    return making(method, Watch)


class Bucket(BaseBucket, Generic[V]):
    __doc__ = ringway.Bucket.__doc__

    create = awaited(ringway.Bucket.create)
    get = awaited(ringway.Bucket[V].get)
    put = awaited(ringway.Bucket[V].put)
    delete = awaited(ringway.Bucket[V].delete)
    commit = awaited(ringway.Bucket[V].commit)
    add = awaited(ringway.Bucket[V].add)
    list = awaited(ringway.Bucket[V].list)
    keys = awaited(ringway.Bucket[V].keys)
    watch = _making_watch(ringway.Bucket[V].watch)

    @described_by(ringway.Bucket.update)
    async def update(
        self,
        key: str,
        function: Callable[[V | None], Awaitable[V | None] | V | None],
        *,
        ttl: float | None = None,
        holding: Fenced | None = None,
    ) -> Entry[V] | None:
        """The function runs in the caller's task."""
        update = functools.partial(self._inner.update, key, ttl=ttl, holding=holding)
        return await calling_back(self._portal, update, function)

    @described_by(ringway.Bucket.wait_for)
    async def wait_for(self, key: str, predicate: Callable[[V], object] | None = None) -> Entry[V]:
        """The predicate runs in the caller's task."""
        wait_for = functools.partial(self._inner.wait_for, key)
        return await calling_back(self._portal, wait_for, predicate or (lambda _: True))


def making_bucket(
    method: Callable[Concatenate[Any, P], ringway.Bucket[V]],
) -> Callable[Concatenate[Handle[Any], P], Bucket[V]]:
    """`making`, with the type of the bucket's values passed on."""
    return making(method, Bucket)


class Session(Handle[ringway.Session]):
    __doc__ = ringway.Session.__doc__

    bucket = making_bucket(ringway.Session.bucket)
    token = immediate(ringway.Session.token)
