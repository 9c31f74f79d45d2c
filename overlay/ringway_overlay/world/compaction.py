"""Giving a database file's free pages back to the file system.

SQLite reuses free pages, but by itself never shrinks a file. With incremental vacuum it can move
the last pages into free ones and cut the file, a few at a time and in ordinary transactions. The
file changes size when its log is checkpointed.

That needs a map of each page's parent, which a file has only if it was created or rewritten with
one. So an older file is rewritten once, as it is opened.
"""

import contextlib
import shutil
import sqlite3
import time
from pathlib import Path

from ringway_overlay.world.integrity import force_sync, larger_cache

# Free pages are kept for reuse while they take fewer bytes than this, or less of the file.
_MIN_FREE_BYTES = 1 << 20
_MIN_FREE_SHARE = 1 / 8

_STEP_TIME = 0.02  # seconds of moving pages in one transaction, for which other work waits


def enable_vacuum(db: sqlite3.Connection) -> None:
    """It applies to a file that is empty, or else to the next copy that VACUUM makes."""
    db.execute("PRAGMA auto_vacuum = INCREMENTAL")


def can_vacuum(db: sqlite3.Connection) -> bool:
    return bool(_pragma(db, "auto_vacuum"))


def is_worth_vacuuming(db: sqlite3.Connection) -> bool:
    free, pages = _pragma(db, "freelist_count"), _pragma(db, "page_count")
    is_much = free * _pragma(db, "page_size") > _MIN_FREE_BYTES and free > pages * _MIN_FREE_SHARE
    return is_much and can_vacuum(db)


def vacuum_step(db: sqlite3.Connection) -> bool:
    """Give up some free pages, within a transaction. Return whether any are left."""
    deadline, free = time.monotonic() + _STEP_TIME, _pragma(db, "freelist_count")
    with larger_cache(db):  # each page is searched for in the whole list of free ones
        while free and time.monotonic() < deadline:
            db.execute("PRAGMA incremental_vacuum(1)").fetchall()
            free = _pragma(db, "freelist_count")
    # A commit of the first page alone would look like one of the log's markers.
    force_sync(db)
    return bool(free)


def empty_log(db: sqlite3.Connection) -> None:
    """Move the log's content to the file, and cut both to size. Not within a transaction."""
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


def rewrite(db: sqlite3.Connection, draft: Path) -> bool:
    """Rewrite a file so that it can be vacuumed. False, with nothing done, if room is short.

    A plain VACUUM would build its copy in memory, and renaming the draft would change the inode on
    which the file's identity rests. So the draft is copied back, in one transaction.
    """
    used = (_pragma(db, "page_count") - _pragma(db, "freelist_count")) * _pragma(db, "page_size")
    if shutil.disk_usage(draft.parent).free < 2 * used + _MIN_FREE_BYTES:  # the draft, and the log
        return False
    draft.touch(mode=0o600)
    try:
        enable_vacuum(db)
        db.execute("VACUUM INTO ?", [str(draft)])
        with contextlib.closing(sqlite3.connect(draft)) as source:
            source.backup(db)
    finally:
        draft.unlink()
        empty_log(db)
    return True


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchall()[0][0])
