"""Shared memory."""

import functools
from collections.abc import Callable
from typing import Any

import ringway
from ringway.bridge.handles import BaseMemory, BaseMemoryLock
from ringway.bridge.mirror import making, without_async
from ringway.sync.base import Block, blocking, calling_back


class MemoryLock(Block[ringway.MemoryLock], BaseMemoryLock):
    __doc__ = without_async(ringway.MemoryLock.__doc__)


class Memory(Block[ringway.Memory], BaseMemory):
    __doc__ = without_async(ringway.Memory.__doc__)

    read = blocking(ringway.Memory.read)
    write = blocking(ringway.Memory.write)
    delete = blocking(ringway.Memory.delete)
    keys = blocking(ringway.Memory.keys)
    acquire = making(ringway.Memory.acquire, MemoryLock)

    def wait_for(self, key: str, predicate: Callable[[Any], object] | None = None) -> Any:
        """The predicate runs on the caller's thread."""
        wait_for = functools.partial(self._inner.wait_for, key)
        return calling_back(self._portal, wait_for, predicate or (lambda _: True))
