"""`ringway mailbox read`."""

import sys
from typing import NoReturn

import click
import trio

from ringway import BadInput, Letter, Mailbox, MailboxStatus
from ringway.content import check_name
from ringway_overlay.tasks import open_background
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.options import Target, json_option, network_options
from ringway_tools.cli.common.running import next_signal, run
from ringway_tools.cli.common.stopping import Stop, stop_options
from ringway_tools.cli.events.output import as_lines

_SLOW_WRITE_TIME = 0.1  # if a batch takes longer to print, the next batch is of one event
_LAST_WRITE_TIMEOUT = 1.0  # for the write that is under way when a signal comes
_FETCH_TIMEOUT = 1.0  # for a waiting event, before asking whether another reader took it


@click.command()
@click.argument("name")
@stop_options("event")
@click.option("--dead", is_flag=True, help="Read its dead letters instead.")
@json_option
@network_options
def read(name: str, stop: Stop, dead: bool, json: bool, target: Target) -> int:
    """Print a mailbox's events, and acknowledge each once it is written out.

    Several readers share the events. With `--timeout 0` it prints those that are waiting, and ends.
    """
    check_name(name)
    if sys.__stdout__ is None:
        raise BadInput("stdout is closed, so the events would be acknowledged unseen")
    printer = _Printer(json, stop, dead)

    async def main() -> None:
        async with (
            target.open_peer() as peer,
            peer.mailbox(name, dead=dead) as box,
            open_background() as nursery,
        ):
            status = await box.status()
            nursery.start_soon(printer.stop_at_signal)
            nursery.start_soon(printer.keep_extending, status.ack_timeout / 3)
            waiting = terminal.count(status.dead if dead else status.backlog, "event")
            what = "the dead letters of the mailbox" if dead else "the mailbox"
            terminal.say(f"reading {what} {name}: {waiting}")
            await printer.follow(box, status)

    run(main)
    if not printer.status:
        stop.require_count()
    return printer.status


class _Printer:
    """Prints a mailbox's events, and acknowledges each only once it has been written."""

    def __init__(self, json: bool, stop: Stop, dead: bool) -> None:
        self.status = 0
        self._json = json
        self._stop = stop
        self._dead = dead
        self._writing: list[Letter] = []
        self._waiting, self._printing = trio.CancelScope(), trio.CancelScope()

    async def follow(self, box: Mailbox, status: MailboxStatus) -> None:
        """It takes few events while stdout is slow, and so leaves the rest to other readers."""
        deadline, most = self._stop.deadline_from_now(), 1
        # However short the time, it must not look as if nothing had been waiting.
        owed = min(self._available(status), 1 if self._stop.timeout else sys.maxsize)
        with self._printing:
            while self._stop.wanted and not self.status:
                is_owed = self._stop.printed < owed
                until = trio.current_time() + _FETCH_TIMEOUT if is_owed else deadline
                with trio.CancelScope(deadline=until) as self._waiting:
                    self._writing = await box.receive_many(min(most, self._stop.wanted))
                if not (letters := self._writing):
                    if not is_owed or self.status:
                        return
                    owed = min(owed, self._stop.printed + self._available(await box.status()))
                    continue
                began = trio.current_time()
                await self._write(letters)
                most = 4 * len(letters) if trio.current_time() < began + _SLOW_WRITE_TIME else 1
                self._writing = []
                self._stop.printed += len(letters)
                with trio.CancelScope(shield=True):
                    for letter in letters:
                        await letter.ack()

    def _available(self, status: MailboxStatus) -> int:
        return status.dead if self._dead else status.backlog - status.in_flight

    async def _write(self, letters: list[Letter]) -> None:
        try:
            await terminal.show_in_thread(as_lines(letters, self._json))
        except BaseException:  # stdout has failed or stalled, which is no fault of these events
            with trio.CancelScope(shield=True):
                for letter in letters:
                    await letter.release()
            raise

    async def keep_extending(self, period: float) -> NoReturn:
        while True:
            await trio.sleep(period)
            for letter in self._writing:
                await letter.extend()

    async def stop_at_signal(self) -> None:
        """In good order, so that what was printed is not delivered again."""
        self.status = 128 + await next_signal()
        self._waiting.cancel()
        self._printing.deadline = trio.current_time() + _LAST_WRITE_TIMEOUT
