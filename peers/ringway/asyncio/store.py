"""Buckets, watches and sessions."""

from collections.abc import Callable
from typing import Any, Concatenate, Generic

import ringway
from ringway.asyncio.base import Block, Receiving, awaited
from ringway.bridge.handles import BaseBucket, BaseWatch
from ringway.bridge.mirror import Handle, P, described_by, immediate, making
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
    list = awaited(ringway.Bucket[V].list)
    watch = _making_watch(ringway.Bucket[V].watch)


def making_bucket(
    method: Callable[Concatenate[Any, P], ringway.Bucket[V]],
) -> Callable[Concatenate[Handle[Any], P], Bucket[V]]:
    """`making`, with the type of the bucket's values passed on."""
    return making(method, Bucket)


class Session(Handle[ringway.Session]):
    __doc__ = ringway.Session.__doc__

    bucket = making_bucket(ringway.Session.bucket)
    token = immediate(ringway.Session.token)
