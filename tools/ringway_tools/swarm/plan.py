"""What a swarm is made of, and where its files are."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec

from ringway.network.home import Profile, read_key
from ringway_overlay.errors import BadInput
from ringway_overlay.identity import Id
from ringway_overlay.world.disk import write_private
from ringway_overlay.world.locks import lock


class Plan(msgspec.Struct, kw_only=True):
    version: Literal[1] = 1
    first_size: int  # what `up` was first asked for
    processes: Annotated[int, msgspec.Meta(ge=1)]
    addresses: list[str | None]  # by peer number: where it last listened

    @classmethod
    def load(cls, profile: Profile) -> Self:
        try:
            return msgspec.json.decode(profile.swarm_file.read_bytes(), type=cls)
        except msgspec.DecodeError as error:
            raise BadInput(f"{profile.swarm_file} cannot be read: {error}") from None

    def save(self, profile: Profile) -> None:
        write_private(profile.swarm_file, msgspec.json.encode(self))


def peer_folder(profile: Profile, number: int) -> Path:
    return profile.folder / "peers" / str(number)


def peer_ids(profile: Profile) -> dict[Id, int]:
    """The number of each peer that has ever run, whether or not it does now."""
    keys = profile.folder.glob("peers/[0-9]*/identity.key")
    return {read_key(key).id: int(key.parent.name) for key in keys}


def mark_retired(profile: Profile, number: int) -> None:
    """Only once others have all that it held, since it is never started again."""
    write_private(peer_folder(profile, number) / "retired", b"")


def is_retired(profile: Profile, number: int) -> bool:
    return (peer_folder(profile, number) / "retired").exists()


def worker_folder(profile: Profile, index: int) -> Path:
    return profile.folder / "workers" / str(index)


def log_file(profile: Profile) -> Path:
    return profile.folder / "swarm.log"


@contextlib.contextmanager
def changing(profile: Profile) -> Iterator[None]:
    """One command at a time starts or adds peers."""
    with lock(profile.folder / "changing") as is_ours:
        if not is_ours:
            raise BadInput(f"another command is starting peers of {profile.name}")
        yield
