"""Buckets, watches and sessions."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, Generic

import ringway
from ringway.bridge.handles import BaseBucket, BaseWatch
from ringway.bridge.mirror import Handle, P, described_by, immediate, making, without_async
from ringway.locks import Fenced
from ringway.store import Entry
from ringway.store.typed import V
from ringway.sync.base import Block, Receiving, blocking, calling_back


class Watch(Block[ringway.Watch[Any]], BaseWatch[V], Receiving[Entry[V]]):
    __doc__ = without_async(ringway.Watch.__doc__)


def _making_watch(
    method: Callable[Concatenate[Any, P], ringway.Watch[V]],
) -> Callable[Concatenate[Handle[Any], P], Watch[V]]:
    return making(method, Watch)


class Bucket(BaseBucket, Generic[V]):
    __doc__ = ringway.Bucket.__doc__

    create = blocking(ringway.Bucket.create)
    get = blocking(ringway.Bucket[V].get)
    put = blocking(ringway.Bucket[V].put)
    delete = blocking(ringway.Bucket[V].delete)
    commit = blocking(ringway.Bucket[V].commit)
    add = blocking(ringway.Bucket[V].add)
    list = blocking(ringway.Bucket[V].list)
    keys = blocking(ringway.Bucket[V].keys)
    watch = _making_watch(ringway.Bucket[V].watch)

    @described_by(ringway.Bucket.update)
    def update(
        self,
        key: str,
        function: Callable[[V | None], V | None],
        *,
        ttl: float | None = None,
        holding: Fenced | None = None,
    ) -> Entry[V] | None:
        """Here the function is a plain one, and runs on the caller's thread."""
        update = functools.partial(self._inner.update, key, ttl=ttl, holding=holding)
        return calling_back(self._portal, update, function)

    @described_by(ringway.Bucket.wait_for)
    def wait_for(self, key: str, predicate: Callable[[V], object] | None = None) -> Entry[V]:
        """The predicate runs on the caller's thread."""
        wait_for = functools.partial(self._inner.wait_for, key)
        return calling_back(self._portal, wait_for, predicate or (lambda _: True))


def making_bucket(
    method: Callable[Concatenate[Any, P], ringway.Bucket[V]],
) -> Callable[Concatenate[Handle[Any], P], Bucket[V]]:
    """`making`, with the type of the bucket's values passed on."""
    return making(method, Bucket)


class Session(Handle[ringway.Session]):
    __doc__ = ringway.Session.__doc__

    bucket = making_bucket(ringway.Session.bucket)
    token = immediate(ringway.Session.token)
