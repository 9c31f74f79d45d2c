"""Watching the keys under a prefix: the watcher's side. A host's side is `hosting.watch_server`.

A watch has a cursor for each shard. A cursor is a version vector, and so is valid at any replica.
It reads what lies beyond that vector, as a get would, and then waits for the holder that answered
to notify it of more. A notification only says "read again", so a holder's crash loses nothing.
"""

from ringway.store.watching.channel import WatchChannel
from ringway.store.watching.cursors import CursorSet
from ringway.store.watching.handle import Watch

__all__ = ["CursorSet", "Watch", "WatchChannel"]
