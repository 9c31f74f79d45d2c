"""`ringway sub`."""

import base64
import contextlib
import math
from collections.abc import Iterator

import click
import trio

from ringway import Event, Missed, Subscription, Unavailable
from ringway.content import Selector
from ringway_tools.cli import terminal
from ringway_tools.cli.options import Target, duration, json_option, network_options
from ringway_tools.cli.running import run
from ringway_tools.cli.status import MISSED


@click.command()
@click.argument("pattern")
@click.option("--where", metavar="FILTER", help="Only events that pass, as in 'mag >= 4.5'.")
@click.option("--count", type=click.IntRange(1), metavar="N", help="Stop after so many events.")
@click.option("--timeout", type=duration, metavar="T", help="Stop this long after subscribing.")
@json_option
@network_options
def sub(
    pattern: str,
    where: str | None,
    count: int | None,
    timeout: float | None,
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
            async with peer.subscribe(pattern, where) as events:
                terminal.say(f"subscribed to {selector}")
                await printer.print_until(events, math.inf if timeout is None else timeout)
            await printer.print_rest(events)

    run(main)
    if printer.missed:
        return MISSED
    if count and printer.printed < count:
        raise Unavailable(
            f"timed out after {printer.printed:,} of {terminal.count(count, 'event')}"
        )
    return 0


class _Printer:
    def __init__(self, json: bool, count: int | None) -> None:
        self.printed = 0
        self.missed = False
        self._format = _as_json if json else _as_text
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
        # In a thread, so that a slow reader holds publishers back instead of stalling the peer.
        lines = map(self._format, batch)
        await trio.to_thread.run_sync(terminal.show, *lines, abandon_on_cancel=True)
        self.printed += len(batch)

    @contextlib.contextmanager
    def _noting_missed(self) -> Iterator[None]:
        try:
            yield
        except Missed as missed:
            terminal.say(f"ringway: {missed}")
            self.missed = True


def _data(event: Event) -> tuple[str, str]:
    try:
        return "data", event.data.decode()
    except UnicodeDecodeError:
        return "data_base64", base64.b64encode(event.data).decode()


def _as_json(event: Event) -> str:
    name, data = _data(event)
    return terminal.as_json(
        {
            "subject": event.subject,
            "attributes": event.attributes,
            name: data,
            "publisher": event.publisher.hex(),
            "sender": event.sender,
            "seq": event.seq,
        }
    )


def _as_text(event: Event) -> str:
    line = f"{event.subject}  {terminal.as_json(event.attributes)}"
    name, data = _data(event)
    return f"{line}  {name}={terminal.as_json(data)}" if data else line
