"""What the `kv` commands share: their options, and a bucket in a session that outlasts them."""

import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from ringway import BadInput, Bucket, Peer
from ringway.entrance import find_entrance
from ringway.home import Home
from ringway.peer import store_of
from ringway.store.names import check_bucket
from ringway.store.shard import WHOLE, ShardId
from ringway_overlay.identity import Id
from ringway_tools.cli import terminal
from ringway_tools.cli.options import COPIES, Command, Target, json_option, network_options
from ringway_tools.cli.session_file import SessionFile

DEFAULT_BUCKET = "default"

read_option = click.option(
    "--read", type=COPIES, metavar="N", help="Ask so many copies [default: a majority]"
)
write_option = click.option(
    "--write", type=COPIES, metavar="N", help="Wait for so many copies [default: a majority]"
)


@dataclass(frozen=True)
class Scope(Target):
    bucket: str = DEFAULT_BUCKET
    session: Path | None = None  # instead of the machine's own
    state: Path | None = None
    json: bool = False
    replicas: int | None = None
    everywhere: bool | None = None

    def open_client(self) -> contextlib.AbstractAsyncContextManager[Peer]:
        return self.open_peer(state=self.state)

    def session_file(self, root: bytes) -> SessionFile:
        return SessionFile(self.session or Home().session_file(Id.of(root)), root)

    @contextlib.asynccontextmanager
    async def open_bucket(self) -> AsyncIterator[tuple[Bucket, "Keeper"]]:
        """Leaving the block saves the session."""
        async with self.open_client() as peer:
            keeper = Keeper(peer, self)
            copy = store_of(peer).copy_of(ShardId(self.bucket, WHOLE))
            if self.state and not (copy or self.contacts):
                find_entrance(
                    None, self.network
                ).require_running()  # its copies are of other buckets
            try:
                yield (
                    keeper.session.bucket(
                        self.bucket, replicas=self.replicas, everywhere=self.everywhere
                    ),
                    keeper,
                )
            finally:
                keeper.save()
        if copy and not copy.tether.is_uploaded():
            terminal.say(
                f"note: no host has the writes in {self.state} yet; using it again sends them"
            )


class Keeper:
    """A file that the user named has to work. Without a usable data folder, commands carry on."""

    def __init__(self, peer: Peer, scope: Scope) -> None:
        self.peer = peer
        self._file: SessionFile | None = None
        root, token = store_of(peer).trust.chain.root, None
        if scope.session:
            self._file = scope.session_file(root)
            token = self._file.load()
            self._file.create()
        else:
            with self._doing_without():
                self._file = scope.session_file(root)
                token = _load_own(self._file)
        self.session = peer.session(token)

    def save(self) -> None:
        """A full disk is no failure here: by now, a write has taken effect."""
        if self._file:
            with self._doing_without():
                self._file.add(self.session.token())

    @contextlib.contextmanager
    def _doing_without(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            where = f" in {self._file.path}" if self._file else ""
            self._file = None
            terminal.say(
                f"note: the session cannot be kept{where} ({error.strerror}), so its guarantees "
                "end with this command; --session FILE keeps it elsewhere"
            )


def _load_own(file: SessionFile) -> str | None:
    for folder in (file.path.parent.parent, file.path.parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        return file.load()
    except BadInput as error:
        error.add_note("`ringway kv session reset` starts a new session")
        raise


def scope_options(command: Command) -> Callable[..., Any]:
    """Add the options that may stand before or after a subcommand, and pass them on as `scope`."""

    @click.option("--bucket", metavar="B", help=f"[default: {DEFAULT_BUCKET}]")
    @click.option("--replicas", type=COPIES, metavar="N", help="The bucket has so many copies.")
    @click.option("--everywhere", is_flag=True, help="The bucket has a copy on every host.")
    @click.option(
        "--session",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Keep the session in this file, instead of in the data folder.",
    )
    @click.option(
        "--state",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help="Keep copies of `everywhere` buckets here, to use them offline.",
    )
    @json_option
    @network_options
    @functools.wraps(command)
    def with_scope(
        target: Target,
        bucket: str | None,
        session: Path | None,
        state: Path | None,
        json: bool,
        replicas: int | None,
        everywhere: bool,
        **options: Any,
    ) -> Any:
        outer = click.get_current_context().find_object(Scope) or Scope()
        check_bucket(bucket := outer.bucket if bucket is None else bucket)
        scope = Scope(
            target.network,
            target.contacts,
            bucket,
            session or outer.session,
            state or outer.state,
            json or outer.json,
            replicas or outer.replicas,
            everywhere or outer.everywhere,
        )
        if scope.replicas and scope.everywhere:
            raise click.UsageError("give either --replicas N or --everywhere")
        return command(scope=scope, **options)

    return with_scope
