"""Disks: a folder that only its owner can read, or memory."""

import contextlib
import errno
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import BinaryIO

import trio

from ringway_overlay.world.database import Database, FileDatabase, MemoryDatabase, MemoryImage

_REPLACE_TRIES, _REPLACE_PAUSE = 40, 0.05  # while a reader or a virus scanner has the file open


class MemoryDisk:
    """A `Disk` that lasts as long as this object."""

    def __init__(self, files: dict[str, bytes] | None = None) -> None:
        self.files = dict(files or {})
        self.memory = MemoryImage()

    def copy(self) -> "MemoryDisk":
        """A backup. Take it while no process has the disk."""
        other = MemoryDisk(self.files)
        other.memory = self.memory.copy()
        return other

    def open_database(self) -> Database:
        return MemoryDatabase(self.memory)

    async def read(self, name: str) -> bytes | None:
        return self.files.get(name)

    async def write(self, name: str, content: bytes) -> None:
        self.files[name] = content


class FolderDisk:
    """A `Disk` in a state folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def open_database(self) -> Database:
        return FileDatabase(self._folder / "store.db")

    async def read(self, name: str) -> bytes | None:
        try:
            return await trio.Path(self._folder, name).read_bytes()
        except FileNotFoundError:
            return None

    async def write(self, name: str, content: bytes) -> None:
        await trio.to_thread.run_sync(write_private, self._folder / name, content)


def write_private(path: Path, content: bytes, *, replace: bool = True) -> None:
    """Write a file whole or not at all, with mode 0600.

    With `replace` off, an existing file stays and `FileExistsError` is raised.
    """
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            _sync(descriptor)
        (_replace if replace else _create)(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    _sync_folder(path.parent)  # or a power cut could still take the new name away


def open_private(path: Path) -> BinaryIO:
    """Open a lock or a log for appending. If it is new, it has mode 0600."""
    return open(path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # whose fsync leaves the data in the drive's cache
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):  # a network share's
                raise
    os.fsync(descriptor)


def _sync_folder(folder: Path) -> None:
    if sys.platform != "win32":  # where a folder cannot be opened
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)


def _replace(draft: str, path: Path) -> None:
    if sys.platform == "win32":  # which refuses for as long as any process has the file open
        for _ in range(_REPLACE_TRIES):
            with contextlib.suppress(PermissionError):
                return os.replace(draft, path)
            time.sleep(_REPLACE_PAUSE)
    return os.replace(draft, path)


def _create(draft: str, path: Path) -> None:
    """On Windows a rename never replaces a file, and some file systems have no links."""
    (os.rename if sys.platform == "win32" else os.link)(draft, path)
