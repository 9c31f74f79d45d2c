"""This machine's record of what is revoked, and of the chains, never the keys, that it issued."""

import base64
import binascii
from collections.abc import Iterable

from ringway import BadInput, Denied
from ringway.network.home import Home, Profile
from ringway.revocation import cache
from ringway_overlay.access import Chain, GrantId, Network
from ringway_overlay.world.disk import write_private
from ringway_tools.cli.common import terminal

_PREFIX = b"ringway-capability-1:"  # of a record, with the version of its format


def record(profile: Profile, chain: Chain) -> None:
    profile.issued_folder.mkdir(mode=0o700, exist_ok=True)
    line = _PREFIX + base64.urlsafe_b64encode(bytes(chain)) + b"\n"
    write_private(profile.issued_folder / chain.id.hex(), line)


def recorded(profile: Profile, root: bytes) -> list[Chain]:
    """A damaged record must not stand in the way of revoking the others."""
    chains = []
    for path in sorted(profile.issued_folder.glob("[0-9a-f]" * 32)):
        try:
            if not (line := path.read_bytes()).startswith(_PREFIX):
                raise BadInput("it is damaged, or from a newer version")
            chains.append(Chain.verify(root, base64.urlsafe_b64decode(line.removeprefix(_PREFIX))))
        except (BadInput, Denied, binascii.Error) as error:
            terminal.say(f"warning: {path} is left out: {error}")
    return chains


def known_revoked(network: Network) -> set[GrantId]:
    """The revocations that this machine has heard of, under any saved name of the network."""
    return revoked_in(each for each in Home().profiles() if each.network_id() == network.id)


def revoked_in(profiles: Iterable[Profile]) -> set[GrantId]:
    paths = (folder / cache.FILE for each in profiles for folder in (each.folder, each.host_folder))
    return {id for path in paths if path.exists() for id in cache.parse(path.read_bytes())}
