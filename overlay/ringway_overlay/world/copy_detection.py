"""How a database file notices that it is a copy, and takes a new identity.

A copy has the same bytes, so only the file system can tell. Beside the database is a small stamp
file, which is never modified. No program can set a file's ctime, so a copy of the stamp has another
ctime, even where it gets the same inode number. The database holds its identity together with a
fingerprint of the stamp and of its own inode, and keeps the identity while the fingerprint matches.
The fingerprint has no path and no device number, since a rename or a reboot changes those.

An older database that is written over the present one keeps the inode. So the stamp is replaced
with a process's first write and again as it closes the database, and an older database names a
stamp that is gone. Stamps are numbered, and each stays until a commit that names the next has been
synced, so that no crash looks like a copy.

Two things pass unnoticed: a restored image of the whole file system, and a database that is written
in place, after a crash, with a copy that was taken during the run that crashed. `mark_restored` is
for those. A change of the stamp's owner or mode, or a hard link to it, is a false alarm.
"""

import contextlib
import glob
import hashlib
import json
import os
from pathlib import Path
from sqlite3 import Connection

from ringway_overlay.world.schemas import Schema, read_versions
from ringway_overlay.world.syncing import sync_file, sync_folder

IDENTITY_SIZE = 16  # bytes

_STAMP_FORMAT = 1

_SCHEMA = Schema("identity", [["CREATE TABLE identity (id BLOB, stamp INTEGER, fingerprint BLOB)"]])


class FileIdentity:
    """The identity of one database file, for as long as a process has the file open."""

    def __init__(self, database: Path, db: Connection) -> None:
        self._database = database
        self._stamp = 0  # the number of the stamp that the last commit names
        self._is_renewed = False
        self._has_old_stamps = False
        kept = self._read(db)
        self._is_new = kept is None
        self.value = kept or os.urandom(IDENTITY_SIZE)

    def is_due(self, *, writing: bool) -> bool:
        """Whether a transaction should `renew` the stamp. Reading needs no room on the disk."""
        return not self._is_renewed and (writing or self._is_new)

    def is_due_at_close(self, db: Connection) -> bool:
        """Not if the files were restored, or marked so, while the database was open."""
        return self._is_renewed and self._read(db) == self.value

    def renew(self, db: Connection) -> None:
        """Write the next stamp, and name it as part of the caller's transaction."""
        number = self._stamp + 1
        path = self._path_of(number)
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            content = {"version": _STAMP_FORMAT, "nonce": os.urandom(IDENTITY_SIZE).hex()}
            file.write(json.dumps(content).encode())
            file.flush()
            sync_file(file.fileno())
        sync_folder(path.parent)
        _SCHEMA.install(db)
        db.execute("DELETE FROM identity")
        row = self.value, number, self._fingerprint(number)
        db.execute("INSERT INTO identity VALUES (?, ?, ?)", row)

    def note_commit(self, *, renewed: bool, synced: bool) -> None:
        if renewed:
            self._stamp += 1
            self._is_renewed = self._has_old_stamps = True
        if synced and self._has_old_stamps:
            with contextlib.suppress(OSError):  # the commit stands, and the next one tries again
                _remove_stamps(self._database, but=self._path_of(self._stamp))
                self._has_old_stamps = False

    def _read(self, db: Connection) -> bytes | None:
        if _SCHEMA.service not in read_versions(db):
            return None
        _SCHEMA.install(db)  # which refuses a later version's table
        match db.execute("SELECT id, stamp, fingerprint FROM identity").fetchall():
            case [(bytes(identity), int(number), fingerprint)]:
                with contextlib.suppress(FileNotFoundError):
                    if fingerprint == self._fingerprint(number):
                        self._stamp = number
                        return identity
        return None

    def _fingerprint(self, number: int) -> bytes:
        path = self._path_of(number)
        stamp, database = path.stat(), self._database.stat()
        facts = f"{stamp.st_ino} {stamp.st_ctime_ns} {database.st_ino} "
        return hashlib.sha256(facts.encode() + path.read_bytes()).digest()

    def _path_of(self, number: int) -> Path:
        return self._database.with_name(f"{self._database.name}-stamp-{number}")


def mark_restored(database: Path) -> None:
    """Durably give a database a new identity, from the next time that it is opened."""
    _remove_stamps(database)


def _remove_stamps(database: Path, but: Path | None = None) -> None:
    for path in database.parent.glob(f"{glob.escape(database.name)}-stamp-*"):
        if path != but:
            path.unlink()
    sync_folder(database.parent)
