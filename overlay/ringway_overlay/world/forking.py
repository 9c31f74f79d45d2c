"""Keeping a process's ports and locks out of the children that it forks.

A child gets a copy of every descriptor, and a port stays bound, or a file locked, until the last
copy is closed. A worker of `multiprocessing` would keep them after its parent had closed or died.
"""

import os
import sys
from typing import Protocol
from weakref import WeakSet


class _Closable(Protocol):
    def close(self) -> None: ...


_ours_alone: WeakSet[_Closable] = WeakSet()


def close_on_fork(resource: _Closable) -> None:
    """Have each child close its copy as it starts. The parent's stays open."""
    _ours_alone.add(resource)


def _close_all() -> None:
    for resource in list(_ours_alone):
        resource.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_all)
