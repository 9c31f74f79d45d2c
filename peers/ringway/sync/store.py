"""Buckets, watches and sessions."""

from collections.abc import Callable
from typing import Any, Concatenate, Generic

import ringway
from ringway.bridge.handles import BaseBucket, BaseWatch
from ringway.bridge.mirror import Handle, P, immediate, making, without_async
from ringway.store import Entry
from ringway.store.typed import V
from ringway.sync.base import Block, Receiving, blocking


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
    list = blocking(ringway.Bucket[V].list)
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
