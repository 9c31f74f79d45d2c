"""A state folder: what makes a peer the same peer from one run to the next."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from ringway.network.home import keep_key
from ringway_overlay.access import Network
from ringway_overlay.errors import BadInput
from ringway_overlay.world import format_address, parse_address
from ringway_overlay.world.disk import FolderDisk, write_private
from ringway_overlay.world.locks import claim

_SETTINGS_FILE = "peer.json"
_LOOPBACK_UNDER = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class SavedSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The network that a state folder belongs to, and where its host last listened."""

    version: Literal[1] = 1
    network: str
    listen: str | None = None  # with the port that it got, so that others' contacts stay right
    announce: tuple[str, ...] = ()

    def listens_at(self, address: str) -> bool:
        return self.listen == format_address(parse_address(address))


class StateFolder:
    """A peer's key, its settings, and the disk on which its services keep their data."""

    def __init__(self, folder: Path) -> None:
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


def shortcuts_to(folder: Path) -> dict[str, str]:
    """Where this machine reaches the host of a state folder, by each address that it announces.

    An announced address may be a NAT's, which leads in from everywhere but here. Shortcuts are kept
    apart from contacts, so that no ticket names them.
    """
    with contextlib.suppress(OSError, UnicodeError, msgspec.DecodeError, BadInput):
        saved = msgspec.json.decode((folder / _SETTINGS_FILE).read_bytes(), type=SavedSettings)
        if saved.listen:
            ip, port = parse_address(saved.listen)
            inside = format_address((_LOOPBACK_UNDER.get(ip, ip), port))
            return {format_address(parse_address(each, port)): inside for each in saved.announce}
    return {}


@contextlib.contextmanager
def open_state(folder: Path) -> Iterator[StateFolder]:
    """Only one peer at a time has a folder, so two never share an identity."""
    with claim(folder):
        yield StateFolder(folder)
