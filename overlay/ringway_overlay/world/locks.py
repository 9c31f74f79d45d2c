"""Locks between processes. The system lets go of each if its process dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ringway_overlay.errors import BadInput
from ringway_overlay.world.disk import open_private
from ringway_overlay.world.forking import close_on_fork


class InUse(BadInput):
    """Another process, or another peer of this one, holds a folder."""


@contextmanager
def lock(path: Path, *, wait: bool = False) -> Iterator[bool]:
    """Hold a lock file for ourselves alone. It gives False if another has it and we do not wait."""
    import filelock  # slow to import, and most commands take no lock

    with open_private(path) as file:
        close_on_fork(file)
        is_ours = filelock.lock_descriptor(file.fileno(), blocking=wait)
        try:
            yield is_ours
        finally:
            # Closing is not enough while a child that has only just been forked has a copy.
            if is_ours and not file.closed:
                filelock.unlock_descriptor(file.fileno())


def lock_beside(path: Path) -> Path:
    """The lock of a file that gets replaced, which Windows forbids while the file is open."""
    return path.with_name(f".{path.name}.lock")


def is_locked(path: Path) -> bool:
    with lock(path) as is_ours:
        return not is_ours


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold a folder for ourselves alone."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with lock(folder / "lock") as is_ours:
        if not is_ours:
            raise InUse(f"the state folder {folder} is in use by a running peer")
        yield
