"""A bucket, as a program holds it."""

import builtins
import enum
import functools
import math
from typing import Generic

from ringway.placement import MAX_COPIES
from ringway.store.client import StoreClient
from ringway.store.entry import Entry, Merge, entry_of
from ringway.store.guarantees import SessionVectors
from ringway.store.names import check_bucket, check_key, check_prefix
from ringway.store.operations import Operations
from ringway.store.protocol import BucketSettings
from ringway.store.shard import Dot
from ringway.store.shard.records import MAX_TTL
from ringway.store.typed import V, codec_for
from ringway.store.watching import CursorSet, Watch, WatchChannel
from ringway_overlay.errors import BadInput


class _Default(enum.Enum):
    ALL_SEEN = enum.auto()


class Bucket(Generic[V]):
    """Keys and values. A bucket is created by its first write, with the settings that it has then.

    `read` and `write` say how many copies an operation involves; by default, a majority.
    """

    def __init__(
        self,
        store: StoreClient,
        session: SessionVectors | None,
        name: str,
        replicas: int | None,
        everywhere: bool | None,
        merge: Merge[V] | None,
        read: int | None,
        write: int | None,
        kind: type[V],
    ) -> None:
        name = check_bucket(name)
        if merge is not None and not callable(merge):
            raise BadInput("merge is a function, from a list of values to one")
        self.name = name
        wanted = _settings(replicas, everywhere)
        self._operations = Operations(store, session, name, wanted, sharded=everywhere is False)
        self._store = store
        self._session = session
        self._codec = codec_for(kind)
        self._entry_of = functools.partial(entry_of, name, self._codec, merge)
        self._read, self._write = _count("read", read), _count("write", write)

    async def create(self) -> None:
        """Record the bucket's settings now, without a write."""
        await self._operations.create()

    async def get(self, key: str, *, read: int | None = None) -> Entry[V] | None:
        key = check_key(key)
        found = await self._operations.get(key, _count("read", read) or self._read)
        return self._entry_of(found) if found.live else None

    async def put(
        self,
        key: str,
        value: V | bytearray | memoryview,
        *,
        replacing: Entry[V] | _Default | None = _Default.ALL_SEEN,
        ttl: float | None = None,
        write: int | None = None,
    ) -> None:
        """Replace all that its quorum can see, or only what was read, or with None nothing.

        If it is cancelled, or raises `Unavailable`, it may still take effect.
        """
        key = check_key(key)
        replaces, quorum = self._dots(key, replacing), _count("write", write) or self._write
        await self._operations.write(key, self._codec.encode(value), _ttl(ttl), replaces, quorum)

    async def delete(
        self,
        key: str,
        *,
        replacing: Entry[V] | _Default | None = _Default.ALL_SEEN,
        write: int | None = None,
    ) -> bool:
        """Return whether there was a value to delete. One that is written concurrently stays."""
        key = check_key(key)
        replaces, quorum = self._dots(key, replacing), _count("write", write) or self._write
        return await self._operations.write(key, None, None, replaces, quorum)

    async def list(self, prefix: str = "", *, read: int | None = None) -> builtins.list[Entry[V]]:
        """The entries whose keys start with a prefix, in order of key."""
        prefix = check_prefix(prefix)
        found = await self._operations.scan(prefix, _count("read", read) or self._read)
        return [self._entry_of(each) for each in found]

    def watch(
        self, prefix: str = "", current: bool = False, *, read: int | None = None
    ) -> Watch[V]:
        """Use with `async with`: an entry for each key under a prefix that is written or deleted.

        With `current`, the present entries come first.
        """
        prefix = check_prefix(prefix)
        quorum, channel = _count("read", read) or self._read, WatchChannel(self._session)
        cursors = CursorSet(self._store, self._operations, channel, prefix, quorum, current=current)
        return Watch(cursors, channel, self._entry_of)

    def __repr__(self) -> str:
        return f"<Bucket {self.name}>"

    def _dots(self, key: str, replacing: Entry[V] | _Default | None) -> tuple[Dot, ...] | None:
        if replacing is _Default.ALL_SEEN or replacing is None:
            return None if replacing else ()
        if not isinstance(replacing, Entry):
            raise BadInput(f"replacing is an entry or None, not {type(replacing).__name__}")
        if (replacing.bucket, replacing.key) != (self.name, key):
            raise BadInput(f"that entry is of the key {replacing.key!r} in {replacing.bucket}")
        return replacing.dots


def _settings(replicas: int | None, everywhere: bool | None) -> BucketSettings | None:
    if everywhere and replicas is not None:
        raise BadInput("a bucket is either everywhere or has a number of replicas")
    if everywhere:
        return BucketSettings(None)
    if replicas is not None:
        return BucketSettings(_count("replicas", replicas))
    return None


def _count(name: str, count: int | None) -> int | None:
    if count is not None and (type(count) is not int or not 1 <= count <= MAX_COPIES):
        raise BadInput(f"{name} is a number of copies from 1 to {MAX_COPIES}, not {count!r}")
    return count


def _ttl(ttl: float | None) -> float | None:
    if ttl is None or ttl == math.inf:
        return None
    if not isinstance(ttl, int | float) or not 0 < ttl <= MAX_TTL:
        raise BadInput(f"a ttl is a number of seconds, above 0 and within 100 years, not {ttl!r}")
    return float(ttl)
