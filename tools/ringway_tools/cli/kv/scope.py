"""What the `kv` commands share: their options, and a bucket in a session that outlasts them."""

import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click

from ringway import Bucket, Peer
from ringway.inspection import Internals
from ringway.store.names import check_bucket
from ringway.store.shard import WHOLE, ShardId
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.options import COPIES, Command, Target, json_option, network_options
from ringway_tools.cli.common.running import run
from ringway_tools.cli.kv.session_file import KeptSession

T = TypeVar("T")

DEFAULT_BUCKET = "default"
REVISION = click.IntRange(0)

read_option = click.option(
    "--read", type=COPIES, metavar="N", help="Ask so many copies [default: a majority]"
)
write_option = click.option(
    "--write", type=COPIES, metavar="N", help="Wait for so many copies [default: a majority]"
)
if_revision_option = click.option(
    "--if-revision",
    type=REVISION,
    metavar="N",
    help="Only if KEY is at this revision, where 0 means absent; else the exit status is 6.",
)
revisions_option = click.option(
    "--revisions", is_flag=True, help="Start each line with the revision, in a consistent bucket."
)


@dataclass(frozen=True)
class Scope(Target):
    """The network, the bucket and the session that a `kv` command acts on."""

    bucket: str = DEFAULT_BUCKET
    session: Path | None = None  # instead of the machine's own
    state: Path | None = None
    json: bool = False
    replicas: int | None = None
    everywhere: bool | None = None
    consistent: bool | None = None

    def open_peer(self, **options: Any) -> contextlib.AbstractAsyncContextManager[Peer]:
        return super().open_peer(state=self.state, **options)

    def with_bucket(self, action: Callable[[Bucket], Awaitable[T]]) -> T:
        async def main() -> T:
            async with self.open_bucket() as (bucket, _):
                return await action(bucket)

        return run(main)

    @contextlib.asynccontextmanager
    async def open_bucket(self) -> AsyncIterator[tuple[Bucket, KeptSession]]:
        """Leaving the block saves the session."""
        async with self.open_peer() as peer:
            kept = KeptSession(peer, self.session)
            copy = Internals(peer).store.copy_of(ShardId(self.bucket, WHOLE))
            if self.state and not (copy or self.contacts):
                self.chosen().require_running()  # its copies are of other buckets
            bucket = kept.session.bucket(
                self.bucket,
                replicas=self.replicas,
                everywhere=self.everywhere,
                consistent=self.consistent,
            )
            try:
                yield bucket, kept
            finally:
                kept.save()
        if copy and not copy.sync.is_uploaded():
            terminal.say(
                f"note: no host has the writes in {self.state} yet; using it again sends them"
            )


def scope_options(command: Command) -> Callable[..., Any]:
    """Add the options that may stand before or after a subcommand, and pass them on as `scope`."""

    @click.option("--bucket", metavar="B", help=f"[default: {DEFAULT_BUCKET}]")
    @click.option("--replicas", type=COPIES, metavar="N", help="The bucket has so many copies.")
    @click.option("--everywhere", is_flag=True, help="The bucket has a copy on every host.")
    @click.option("--consistent", is_flag=True, help="The bucket is linearizable, with revisions.")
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
        consistent: bool,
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
            consistent or outer.consistent,
        )
        if scope.replicas and scope.everywhere:
            raise click.UsageError("give either --replicas N or --everywhere")
        if scope.consistent and scope.everywhere:
            raise click.UsageError("give either --consistent or --everywhere")
        return command(scope=scope, **options)

    return with_scope
