"""`ringway sub`."""

import contextlib
from collections.abc import Iterator

import click
import trio

from ringway import Event, Missed, Subscription
from ringway.content import Selector
from ringway.pubsub.subscribe.subscription import Ended
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.exit_status import MISSED
from ringway_tools.cli.common.options import Target, json_option, network_options, where_option
from ringway_tools.cli.common.running import run
from ringway_tools.cli.common.stopping import Stop, stop_options
from ringway_tools.cli.events.output import as_lines


@click.command()
@click.argument("pattern")
@where_option
@stop_options("event")
@click.option("--retained", is_flag=True, help="Start with each subject's retained event.")
@json_option
@network_options
def sub(
    pattern: str, where: str | None, stop: Stop, retained: bool, json: bool, target: Target
) -> int:
    """Print the events whose subject matches PATTERN.

    In PATTERN, * stands for one token and > for the rest. Quote it for the shell: 'quakes.>'.
    """
    selector = Selector.parse(pattern, where)
    printer = _Printer(json, stop)

    async def main() -> None:
        async with target.open_peer() as peer:
            async with peer.subscribe(pattern, where, retained=retained) as events:
                terminal.say(f"subscribed to {selector}")
                await printer.follow(events)
            await printer.print_rest(events)

    run(main)
    if printer.missed:
        return MISSED
    stop.require_count()
    return 0


class _Printer:
    """Prints a subscription's events until it is to stop, and notes whether any were missed."""

    def __init__(self, json: bool, stop: Stop) -> None:
        self.missed = False
        self._json = json
        self._stop = stop

    async def follow(self, events: Subscription) -> None:
        deadline = self._stop.deadline_from_now()
        while self._stop.wanted and trio.current_time() < deadline:
            batch = []
            with self._noting_missed(), trio.move_on_at(deadline):
                batch = await events.receive_many()
            await self._print(batch)

    async def print_rest(self, events: Subscription) -> None:
        """Publishers have been told that these arrived, so the deadline must not drop them."""
        with contextlib.suppress(Ended):
            while self._stop.wanted:
                with self._noting_missed():
                    await self._print(await events.receive_many())

    async def _print(self, batch: list[Event]) -> None:
        batch = batch[: self._stop.wanted]
        await terminal.show_in_thread(as_lines(batch, self._json))
        self._stop.printed += len(batch)

    @contextlib.contextmanager
    def _noting_missed(self) -> Iterator[None]:
        try:
            yield
        except Missed as missed:
            terminal.say(f"ringway: {missed}")
            self.missed = True
