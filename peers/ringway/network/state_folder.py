"""A state folder: what makes a peer the same peer from one run to the next."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self

import msgspec

from ringway.network.home import keep_key
from ringway_overlay.access import Network
from ringway_overlay.errors import BadInput
from ringway_overlay.world import format_address, parse_address
from ringway_overlay.world.disk import FolderDisk, write_private
from ringway_overlay.world.locks import claim

_SETTINGS_FILE = "peer.json"
_LOOPBACK_UNDER = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Launch(msgspec.Struct, frozen=True):
    """How a host that was given no state folder was started, by which it finds its folder again."""

    program: str  # the path of the script or the command
    listen: str | None  # as it was given

    @classmethod
    def of_this_program(cls, listen: str | None) -> Self:
        path = os.fsencode(os.path.realpath(sys.argv[0]))
        return cls(path.decode(errors="replace"), listen)

    @property
    def fixed_address(self) -> str | None:
        """`listen`, unless that leaves the port open."""
        return self.listen if self.listen and parse_address(self.listen)[1] else None


class SavedSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The network that a state folder belongs to, and where its host last listened."""

    version: Literal[1] = 1
    network: str
    listen: str | None = None  # with the port that it got, so that others' contacts stay right
    announce: tuple[str, ...] = ()
    launch: Launch | None = None

    @property
    def local_address(self) -> str | None:
        """Where this machine reaches the host."""
        if not self.listen:
            return None
        ip, port = parse_address(self.listen)
        return format_address((_LOOPBACK_UNDER.get(ip, ip), port))

    def listens_at(self, address: str) -> bool:
        return self.listen == format_address(parse_address(address))


class StateFolder:
    """A peer's key, its settings, and the disk on which its services keep their data."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.returning = (folder / "identity.key").exists()
        self.identity = keep_key(folder / "identity.key")
        self.disk = FolderDisk(folder)
        self._path = folder / _SETTINGS_FILE

    def settings(self, network: Network) -> SavedSettings:
        """Those of the last run. A folder belongs to the first network that it is used with."""
        if not self._path.exists():
            return SavedSettings(network=network.id.hex())
        try:
            saved = msgspec.json.decode(self._path.read_bytes(), type=SavedSettings)
        except msgspec.DecodeError as error:
            raise BadInput(f"{self._path} is damaged, or from a newer version: {error}") from None
        if saved.network != network.id.hex():
            raise BadInput(f"the state folder {self._path.parent} belongs to another network")
        return saved

    def save(self, settings: SavedSettings) -> None:
        write_private(self._path, msgspec.json.encode(settings))

    def mark_restored(self) -> None:
        """Say that the folder is a copy, where it cannot notice: in a restored machine image."""
        self.disk.mark_restored()


def peek_settings(folder: Path) -> SavedSettings | None:
    """Those of a folder that another peer may have. None if they are missing or damaged."""
    with contextlib.suppress(OSError, UnicodeError, msgspec.DecodeError, BadInput):
        saved = msgspec.json.decode((folder / _SETTINGS_FILE).read_bytes(), type=SavedSettings)
        for address in filter(None, [saved.listen, *saved.announce]):
            parse_address(address)
        return saved
    return None


def shortcuts_to(folder: Path) -> dict[str, str]:
    """Where this machine reaches the host of a state folder, by each address that it announces.

    An announced address may be a NAT's, which leads in from everywhere but here. Shortcuts are kept
    apart from contacts, so that no ticket names them.
    """
    if not (saved := peek_settings(folder)) or not (inside := saved.local_address):
        return {}
    port = parse_address(inside)[1]
    return {format_address(parse_address(each, port)): inside for each in saved.announce}


@contextlib.contextmanager
def open_state(folder: Path) -> Iterator[StateFolder]:
    """Only one peer at a time has a folder, so two never share an identity."""
    with claim(folder):
        yield StateFolder(folder)
