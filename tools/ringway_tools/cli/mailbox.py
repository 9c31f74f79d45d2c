"""`ringway mailbox`."""

import contextlib
import dataclasses
from typing import Any

import click
import trio

from ringway import MailboxStatus, NoSuchMailbox, Peer, Unavailable
from ringway.content import Selector, check_name
from ringway.mailbox.definition import MAX_DELIVERIES
from ringway_overlay.world import open_nursery
from ringway_tools.arguments import duration
from ringway_tools.cli import terminal
from ringway_tools.cli.mailbox_read import read
from ringway_tools.cli.options import Target, json_option, network_options, size, where_option
from ringway_tools.cli.running import run
from ringway_tools.cli.status import UNREACHABLE

_HEADER = ("NAME", "TAKES", "BACKLOG", "IN FLIGHT", "DEAD", "EXPIRED", "OLDEST", "BYTES", "LIMITS")
_AT_ONCE = 32


@click.group()
@network_options
def mailbox(target: Target) -> None:
    """Keep events until a reader has acknowledged them."""
    click.get_current_context().obj = target


mailbox.add_command(read)


def _age(text: str) -> float:
    return float("inf") if text == "none" else duration(text)


@mailbox.command()
@click.argument("name")
@click.argument("pattern")
@where_option
@click.option("--max-events", type=click.IntRange(1), metavar="N", help="It is full with so many.")
@click.option("--max-bytes", type=size, metavar="SIZE", help="Or with so much [default: 1GiB]")
@click.option("--max-age", type=_age, metavar="T", help="Drop older events [default: none]")
@click.option(
    "--ack-timeout", type=duration, metavar="T", help="Deliver again after this [default: 30s]"
)
@click.option(
    "--max-deliveries",
    type=click.IntRange(1, MAX_DELIVERIES),
    metavar="N",
    help="Then an event is a dead letter [default: 5]",
)
@network_options
def create(name: str, pattern: str, where: str | None, target: Target, **limits: Any) -> None:
    """From now on, keep the events whose subject matches PATTERN.

    If the same mailbox exists, it keeps its events, and takes those limits that are given.
    """
    check_name(name)
    selector = Selector.parse(pattern, where)
    target.with_peer(lambda peer: peer.create_mailbox(name, pattern, where, **limits))
    terminal.say(f"the mailbox {name} takes {selector}")


@mailbox.command()
@click.argument("name", required=False)
@json_option
@network_options
def status(name: str | None, json: bool, target: Target) -> int:
    """Show the backlog of one mailbox, or of all."""
    found: dict[str, MailboxStatus] = {}
    failures: dict[str, Unavailable] = {}

    async def ask(peer: Peer, name: str, limiter: trio.CapacityLimiter) -> None:
        try:
            async with limiter:
                with contextlib.suppress(NoSuchMailbox):  # it was removed just now
                    found[name] = await peer.mailbox(name).status()
        except Unavailable as error:
            failures[name] = error

    async def main() -> None:
        limiter = trio.CapacityLimiter(_AT_ONCE)
        async with target.open_peer() as peer, open_nursery() as nursery:
            if name is not None:
                found[name] = await peer.mailbox(name).status()
            for each in await peer.mailboxes() if name is None else ():
                nursery.start_soon(ask, peer, each, limiter)

    run(main)
    statuses = [found[each] for each in sorted(found)]
    if json:
        terminal.show_json(*(dataclasses.asdict(each) for each in statuses))
    elif statuses:
        terminal.show_table(_HEADER, map(_row, statuses))
    elif not failures:
        terminal.say("there are no mailboxes")
    for each in statuses:
        if each.suspended:
            terminal.say(f"warning: {each.suspended}")
    for failed, error in sorted(failures.items()):
        terminal.say(f"ringway: the mailbox {failed} is out of reach: {error}")
    return UNREACHABLE if failures else 0


@mailbox.command()
@click.argument("name")
@network_options
def rm(name: str, target: Target) -> None:
    """Remove a mailbox, with all its events."""
    check_name(name)
    target.with_peer(lambda peer: peer.remove_mailbox(name))
    terminal.say(f"removed the mailbox {name}")


def _row(status: MailboxStatus) -> tuple[str, ...]:
    limits = [
        terminal.count(status.max_events, "event") if status.max_events else "",
        terminal.size(status.max_bytes),
        terminal.span(status.max_age) if status.max_age else "",
    ]
    takes = [Selector.parse(status.pattern, status.where), *map(" or ".join, status.scopes)]
    return (
        status.name,
        ", within ".join(map(str, takes)),
        *(f"{n:,}" for n in (status.backlog, status.in_flight, status.dead, status.expired)),
        "-" if status.oldest is None else terminal.span(status.oldest),
        terminal.size(status.bytes),
        ", ".join(filter(None, limits)),
    )
