"""`ringway sub`."""

import contextlib
import math
from collections.abc import Iterator

import click
import trio

from ringway import Event, Missed, Subscription
from ringway.content import Selector
from ringway_tools.cli import terminal
from ringway_tools.cli.event_output import as_lines
from ringway_tools.cli.options import Target, json_option, network_options, where_option
from ringway_tools.cli.running import run
from ringway_tools.cli.status import MISSED
from ringway_tools.cli.stopping import require_count, stop_options


@click.command()
@click.argument("pattern")
@where_option
@stop_options("events")
@click.option("--retained", is_flag=True, help="Start with each subject's retained event.")
@json_option
@network_options
def sub(
    pattern: str,
    where: str | None,
    count: int | None,
    timeout: float | None,
    retained: bool,
    json: bool,
    target: Target,
) -> int:
    """Print the events whose subject matches PATTERN.

    In PATTERN, * stands for one token and > for the rest. Quote it for the shell: 'quakes.>'.
    """
    selector = Selector.parse(pattern, where)
    printer = _Printer(json, count)

    async def main() -> None:
        async with target.open_peer() as peer:
            async with peer.subscribe(pattern, where, retained=retained) as events:
                terminal.say(f"subscribed to {selector}")
                await printer.print_until(events, math.inf if timeout is None else timeout)
            await printer.print_rest(events)

    run(main)
    if printer.missed:
        return MISSED
    require_count(printer.printed, count, "event")
    return 0


class _Printer:
    def __init__(self, json: bool, count: int | None) -> None:
        self.printed = 0
        self.missed = False
        self._json = json
        self._count = count

    async def print_until(self, events: Subscription, timeout: float) -> None:
        deadline = trio.current_time() + timeout
        while self.printed != self._count and trio.current_time() < deadline:
            batch = []
            with self._noting_missed(), trio.move_on_at(deadline):
                batch = await events.receive_many()
            await self._print(batch)

    async def print_rest(self, events: Subscription) -> None:
        """Publishers have been told that these arrived, so the deadline must not drop them."""
        while self.printed != self._count:
            with self._noting_missed():
                if not (event := await anext(events, None)):
                    return
                await self._print([event])

    async def _print(self, batch: list[Event]) -> None:
        batch = batch[: self._count and self._count - self.printed]
        await terminal.show_in_thread(as_lines(batch, self._json))
        self.printed += len(batch)

    @contextlib.contextmanager
    def _noting_missed(self) -> Iterator[None]:
        try:
            yield
        except Missed as missed:
            terminal.say(f"ringway: {missed}")
            self.missed = True
