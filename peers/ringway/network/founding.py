"""The mark that lets a network's first host found its root group, once.

A host never founds one because it has found none: each side of a partition would, and so would a
first host that was wiped. The mark is claimed before the group is written, and used up after, so a
crash between the two leaves it to the same host. The mark is made again only when the network is as
`init` left it: its last host kept everything in memory, and has left.
"""

import contextlib
from pathlib import Path
from typing import Protocol

from ringway_overlay.identity import Id
from ringway_overlay.world.disk import write_private


class FoundingMark(Protocol):
    def create(self) -> None: ...

    def claim(self, host: Id) -> bool:
        """Whether it is this host that is to found the root group."""

    def use_up(self, host: Id) -> None: ...


class MarkFile:
    """A file that `init` leaves. It is claimed by renaming, which only one process can do."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "unfounded"

    def create(self) -> None:
        write_private(self._path, b'{"version":1}\n')

    def claim(self, host: Id) -> bool:
        with contextlib.suppress(FileNotFoundError):
            self._path.rename(self._claimed_by(host))
        return self._claimed_by(host).exists()

    def use_up(self, host: Id) -> None:
        self._claimed_by(host).unlink()

    def _claimed_by(self, host: Id) -> Path:
        return self._path.with_suffix(f".{host.hex()}")


class MarkInMemory:
    """For a network that lasts as long as this process."""

    def __init__(self) -> None:
        self._is_used_up = False

    def create(self) -> None:
        self._is_used_up = False

    def claim(self, host: Id) -> bool:
        return not self._is_used_up

    def use_up(self, host: Id) -> None:
        self._is_used_up = True
