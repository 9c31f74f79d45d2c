"""The revoked ids that a peer has heard of, saved so that it refuses them from its first packet.

Without them, a peer that restarts would take the word of a host that has been revoked.
"""

import contextlib
from typing import Annotated, Literal

import msgspec
import trio

from ringway.revocation.protocol import RETENTION
from ringway_overlay.access import GrantId, Trust
from ringway_overlay.world import Disk

FILE = "revoked.json"

_Hex = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{32}$")]


class _RevokedFile(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    revoked: dict[_Hex, int | None] = {}


def parse(content: bytes) -> dict[GrantId, int | None]:
    """Hosts have them all, so a file that cannot be read must not keep a peer from starting."""
    try:
        saved = msgspec.json.decode(content, type=_RevokedFile)
    except (msgspec.DecodeError, UnicodeError):
        return {}
    return {bytes.fromhex(id): expires for id, expires in saved.revoked.items()}


async def load_cached(disk: Disk) -> dict[GrantId, int | None]:
    return parse(await disk.read(FILE) or b"")


def keep_cached(trust: Trust, disk: Disk, nursery: trio.Nursery) -> None:
    """Write the file again whenever `trust` learns of a revocation, one write at a time."""
    saved, saving = len(trust.revoked), False

    async def save() -> None:
        nonlocal saved, saving
        while saved != len(trust.revoked):
            saved, since = len(trust.revoked), trust.wall_time() - RETENTION
            kept = {id.hex(): end for id, end in trust.revoked.items() if not end or end > since}
            with contextlib.suppress(OSError), trio.CancelScope(shield=True):
                await disk.write(FILE, msgspec.json.encode(_RevokedFile(revoked=kept)))
        saving = False

    def on_change() -> None:
        nonlocal saving
        if not (saving or nursery.cancel_scope.cancel_called):
            saving = True
            nursery.start_soon(save)

    trust.on_change.append(on_change)
