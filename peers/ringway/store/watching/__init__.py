"""Watching the keys under a prefix: the watcher's side. A host's side is `hosting.sentry`.

A watch has a feed for each shard, whose cursor is a version vector and so holds at any replica. A
feed reads what lies beyond its cursor, as a get would, and then has the holder that answered keep a
lookout for more. A holder only ever says "read again": whatever befalls it, nothing is lost.
"""

from ringway.store.watching.channel import WatchChannel
from ringway.store.watching.watch import CursorSet, Watch

__all__ = ["CursorSet", "Watch", "WatchChannel"]
