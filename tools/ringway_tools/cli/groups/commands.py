"""`ringway group join` and `ringway group members`."""

import os
import sys

import click
import trio

from ringway import Group, GroupMember, Message, TooLarge, View
from ringway.content import check_name
from ringway.groups import ORDERS, Order
from ringway.groups.protocol import MAX_VALUE
from ringway_overlay.tasks import open_background
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.options import Target, json_option, network_options
from ringway_tools.cli.common.running import next_signal, run
from ringway_tools.cli.common.stopping import Stop, stop_options
from ringway_tools.json_fields import as_field
from ringway_tools.payloads import as_json, parse

_STDIN = 0
_READ_SIZE = 64 << 10


@click.group()
def group() -> None:
    """Join a process group, or list its members."""


@group.command()
@click.argument("name")
@click.option("--order", type=click.Choice(ORDERS), default="total", show_default=True)
@click.option("--safe", is_flag=True, help="Print only what every member is sure to get.")
@stop_options("message")
@json_option
@network_options
def join(name: str, order: Order, safe: bool, stop: Stop, json: bool, target: Target) -> int:
    """Be a member of a process group: send each line of input, and print views and messages.

    A line is sent as JSON where it parses as that, and otherwise as text. The member stays after
    its input has ended. If it is put out of the group, the exit status is 3.
    """
    check_name(name)
    status = 0

    async def leave_on_signal(scope: trio.CancelScope, task_status: trio.TaskStatus[None]) -> None:
        """The member then leaves in good order, and the others need not wait to find it gone."""
        nonlocal status
        status = 128 + await next_signal(f"joined the group {name}", task_status=task_status)
        scope.cancel()

    async def main() -> None:
        async with (
            target.open_peer() as peer,
            peer.group(name, safe=safe) as member,
            open_background() as nursery,
        ):
            await nursery.start(leave_on_signal, nursery.cancel_scope)
            nursery.start_soon(_send_lines, member, order)
            with trio.move_on_at(stop.deadline_from_now()):
                await _print_items(member, stop, json)

    run(main)
    if not status:
        stop.require_count()
    return status


@group.command()
@click.argument("name")
@json_option
@network_options
def members(name: str, json: bool, target: Target) -> None:
    """List a process group's members, oldest first, without joining it."""
    check_name(name)
    with terminal.progress("asking for the group's view"):
        found = target.with_peer(lambda peer: peer.group_members(name))
    if json:
        terminal.show_json(*map(_member_fields, found))
    elif found:
        rows = ((each.id.short, each.name or "-", each.since) for each in found)
        terminal.show_table(("PEER", "NAME", "SINCE VIEW"), rows)
    else:
        terminal.say(f"the group {name} has no members")


async def _send_lines(member: Group, order: Order) -> None:
    """It reads the descriptor, since a thread that is inside `sys.stdin` would hold up the exit."""
    rest, has_ended = b"", sys.stdin is None
    while not has_ended:
        chunk = await trio.to_thread.run_sync(os.read, _STDIN, _READ_SIZE, abandon_on_cancel=True)
        *lines, rest = (rest + (chunk or b"\n")).split(b"\n")
        has_ended = not chunk
        for line in filter(bytes.strip, lines):
            await member.send(parse(line.removesuffix(b"\r")), order=order)
        if len(rest) > MAX_VALUE:
            raise TooLarge(f"a line is at most {MAX_VALUE:,} bytes")


async def _print_items(member: Group, stop: Stop, json: bool) -> None:
    while stop.wanted:
        item = await member.receive()
        await terminal.show_in_thread([as_json(_fields(item)) if json else _as_text(item)])
        stop.printed += isinstance(item, Message)


def _as_text(item: Message | View) -> str:
    if isinstance(item, View):
        return f"view {item.id}  {' '.join(each.short for each in item.members)}"
    return f"{item.sender.short}  {as_json(item.value)}"


def _fields(item: Message | View) -> dict[str, object]:
    if isinstance(item, View):
        return {"view": item.id, "members": [each.hex() for each in item.members]}
    name, value = (
        as_field("value", item.value) if type(item.value) is bytes else ("value", item.value)
    )
    return {"view": item.view.id, "sender": item.sender.hex(), "order": item.order, name: value}


def _member_fields(member: GroupMember) -> dict[str, object]:
    return {"peer": member.id.hex(), "name": member.name, "since": member.since}
