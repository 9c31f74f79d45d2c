"""`ringway adverts`."""

import dataclasses

import click

from ringway import Advert, Peer
from ringway.content import Pattern
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.options import Target, json_option, network_options


@click.command()
@click.argument("pattern", default=">")
@json_option
@network_options
def adverts(pattern: str, json: bool, target: Target) -> None:
    """List who offers and who wants what.

    With PATTERN, only advertisements, subscriptions and servers that share a subject with it.
    """
    wanted = Pattern.parse(pattern)
    with terminal.progress("reading the directory"):
        everything = target.with_peer(Peer.adverts)
    found = [each for each in everything if wanted.overlaps(Pattern.parse(each.pattern))]
    if json:
        terminal.show_json(*map(_fields, found))
    elif found:
        terminal.show_table(("KIND", "PEER", "ROLE", "NAME", "PATTERN", "WHERE"), map(_row, found))
    else:
        terminal.say(f"nobody offers or wants {'anything' if pattern == '>' else pattern}")


def _fields(advert: Advert) -> dict[str, object]:
    return dataclasses.asdict(advert) | {"peer": advert.peer.hex()}


def _row(advert: Advert) -> list[str]:
    role = "host" if advert.is_host else "client"
    return [advert.kind, advert.peer.short, role, advert.name, advert.pattern, advert.where or ""]
