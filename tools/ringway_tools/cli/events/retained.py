"""`ringway retained`."""

import click

from ringway.content import Selector
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.options import Target, json_option, network_options, where_option
from ringway_tools.cli.events.output import as_lines


@click.group()
@network_options
def retained(target: Target) -> None:
    """List or clear the events that `pub --retain` has kept."""
    click.get_current_context().obj = target


@retained.command("list")
@click.argument("pattern", default=">")
@where_option
@json_option
@network_options
def list_(pattern: str, where: str | None, json: bool, target: Target) -> None:
    """Print the retained event of each subject that matches PATTERN."""
    Selector.parse(pattern, where)
    terminal.show(*as_lines(target.with_peer(lambda peer: peer.retained(pattern, where)), json))


@retained.command()
@click.argument("pattern")
@where_option
@json_option
@network_options
def clear(pattern: str, where: str | None, json: bool, target: Target) -> None:
    """Forget the retained event of each subject that matches PATTERN."""
    Selector.parse(pattern, where)
    cleared = target.with_peer(lambda peer: peer.clear_retained(pattern, where))
    if json:
        terminal.show_json({"cleared": cleared})
    else:
        terminal.say(f"cleared {terminal.count(cleared, 'retained event')}")
