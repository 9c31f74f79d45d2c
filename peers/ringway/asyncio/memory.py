"""Shared memory."""

import functools
from collections.abc import Callable
from typing import Any

import ringway
from ringway.asyncio.base import Block, awaited, calling_back
from ringway.bridge.handles import BaseMemory, BaseMemoryLock
from ringway.bridge.mirror import making


class MemoryLock(Block[ringway.MemoryLock], BaseMemoryLock):
    __doc__ = ringway.MemoryLock.__doc__


class Memory(Block[ringway.Memory], BaseMemory):
    __doc__ = ringway.Memory.__doc__

    read = awaited(ringway.Memory.read)
    write = awaited(ringway.Memory.write)
    delete = awaited(ringway.Memory.delete)
    keys = awaited(ringway.Memory.keys)
    acquire = making(ringway.Memory.acquire, MemoryLock)

    async def wait_for(self, key: str, predicate: Callable[[Any], object] | None = None) -> Any:
        """The predicate runs in the caller's task."""
        wait_for = functools.partial(self._inner.wait_for, key)
        return await calling_back(self._portal, wait_for, predicate or (lambda _: True))
