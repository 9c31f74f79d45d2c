"""`ringway kv watch`."""

from collections.abc import Callable

import click
import trio

from ringway import Entry, HistoryGone, Peer, Unavailable, Watch
from ringway.store.entry import without_losers
from ringway.store.names import check_prefix
from ringway_overlay.tasks import EndpointClosed, open_background
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.exit_status import UNREACHABLE
from ringway_tools.cli.common.running import run
from ringway_tools.cli.common.stopping import Stop, stop_options
from ringway_tools.cli.kv import output
from ringway_tools.cli.kv.scope import REVISION, Scope, read_option, revisions_option, scope_options
from ringway_tools.json_fields import entry_fields
from ringway_tools.payloads import as_json

_BATCH_WINDOW = 0.01  # changes that come within it share one save of the session
_MAX_BATCH = 256
_SILENCE_TIMEOUT = 7.0  # must exceed the longest that a live host leaves a client unanswered


@click.command()
@click.argument("prefix", default="")
@click.option("--current", is_flag=True, help="First print the keys that are there now.")
@click.option(
    "--after", type=REVISION, metavar="REV", help="First print the changes since this revision."
)
@revisions_option
@stop_options("change")
@read_option
@scope_options
def watch(
    prefix: str,
    current: bool,
    after: int | None,
    revisions: bool,
    stop: Stop,
    read: int | None,
    scope: Scope,
) -> int:
    """Print each put and delete of a key that starts with PREFIX.

    A consistent bucket gives every change, in order. In another, of changes to one key that come
    quickly, only the last is sure to be printed.
    """
    check_prefix(prefix)
    if current and after is not None:
        raise click.UsageError("give either --current or --after REV")
    printer = _Printer(scope.json, stop, revisions=revisions)

    async def main() -> None:
        async with (
            scope.open_bucket() as (bucket, kept),
            bucket.watch(prefix, current, read=read, after=after) as changes,
            open_background() as nursery,
        ):
            keys = f"the keys that start with {prefix!r}" if prefix else "all keys"
            terminal.say(f"watching {keys} in the bucket {bucket.name}")
            nursery.start_soon(printer.report_silence, kept.peer)
            await printer.follow(changes, kept.save)

    run(main)
    stop.require_count()
    return UNREACHABLE if printer.troubled or printer.out_of_touch else 0


class _Printer:
    """Prints a watch's changes in batches, and says when no host can be heard."""

    def __init__(self, json: bool, stop: Stop, *, revisions: bool = False) -> None:
        self.troubled = False
        self.out_of_touch = False
        self._format = _as_json if json else _with_revision if revisions else _as_text
        self._stop = stop

    async def follow(self, changes: Watch, save_session: Callable[[], None]) -> None:
        deadline = self._stop.deadline_from_now()
        while self._stop.wanted and trio.current_time() < deadline:
            batch = await self._gather(changes, deadline)
            # First, so that a command which acts on one of these lines sees nothing older.
            save_session()
            await terminal.show_in_thread(map(self._format, batch))
            self._stop.printed += len(batch)

    async def report_silence(self, peer: Peer) -> None:
        """A watch waits for hosts to return, which a script could not tell from a quiet bucket."""
        while True:
            before = peer.statistics().datagrams_received
            await trio.sleep(_SILENCE_TIMEOUT)
            silent = peer.statistics().datagrams_received == before
            if silent != self.out_of_touch:
                terminal.say("ringway: no host answers; waiting" if silent else "in touch again")
            self.out_of_touch = silent

    async def _gather(self, changes: Watch, deadline: float) -> list[Entry]:
        batch: list[Entry] = []
        with trio.move_on_at(deadline) as wait:
            while len(batch) < min(_MAX_BATCH, self._stop.wanted):
                try:
                    batch.append(await changes.receive())
                except EndpointClosed:
                    raise
                except HistoryGone:  # which the next read raises again
                    if batch:
                        break
                    raise
                except Unavailable as error:  # the other shards are still watched
                    terminal.say(f"ringway: {error}")
                    self.troubled = True
                wait.deadline = min(wait.deadline, trio.current_time() + _BATCH_WINDOW)
        return batch


def _as_json(entry: Entry) -> str:
    return as_json(entry_fields(without_losers(entry)))


def _with_revision(entry: Entry) -> str:
    return output.after_revision(entry, _as_text(entry))


def _as_text(entry: Entry) -> str:
    entry = without_losers(entry)
    verb = "del" if entry.deleted else "put" if len(entry.values) == 1 else "conflict"
    return f"{verb}  {output.with_values(entry)}"
