"""`ringway kv create`, `recover` and `session`."""

import click

from ringway import BadInput, Peer
from ringway.inspection import Internals
from ringway.store.names import BUILT_IN, check_bucket
from ringway.store.protocol import BucketSettings
from ringway_tools.cli.common import terminal
from ringway_tools.cli.kv.scope import Scope, scope_options
from ringway_tools.cli.kv.session_file import SessionFile
from ringway_tools.errors import NotFound


@click.command()
@click.argument("name", metavar="BUCKET")
@scope_options
def create(name: str, scope: Scope) -> None:
    """Make a bucket, with 3 replicas by default. Its settings never change.

    A bucket that does not exist yet is also made by its first put.
    """
    check_bucket(name)
    wanted = BucketSettings(scope.replicas) if scope.replicas or scope.everywhere else None
    settings = scope.with_peer(
        lambda peer: Internals(peer).store.settings(name, wanted, create=True)
    )
    assert settings, "it has just been created"
    if scope.json:
        report = {"bucket": name, "replicas": settings.replicas, "everywhere": settings.everywhere}
        terminal.show_json(report)
    elif settings.replicas:
        terminal.say(f"the bucket {name} has {terminal.count(settings.replicas, 'replica')}")
    else:
        terminal.say(f"the bucket {name} has a copy on every host")


@click.command()
@click.argument("name", metavar="BUCKET")
@scope_options
def recover(name: str, scope: Scope) -> None:
    """Give up on the shards that have no copy in reach.

    Their keys then read as absent, instead of failing. `ringway health` shows how many there are.
    """
    built_in = name in BUILT_IN
    if not built_in:
        check_bucket(name)

    async def main(peer: Peer) -> int:
        wanted = BucketSettings(scope.replicas) if scope.replicas else None
        if not (built_in or await Internals(peer).store.settings(name, wanted, create=False)):
            raise NotFound(f"there is no bucket named {name}")
        return await peer.recover(name)

    with terminal.progress("looking for copies"):
        shards = scope.with_peer(main)
    if scope.json:
        terminal.show_json({"bucket": name, "recovered": shards})
    elif shards:
        terminal.say(f"gave up what {terminal.count(shards, 'shard')} of {name} held")
        terminal.say("sessions that had used those keys need `ringway kv session reset`")
    else:
        terminal.say(f"nothing to give up: every shard of {name} has a copy in reach")


@click.group()
@scope_options
def session(scope: Scope) -> None:
    """Look after the session that `kv` commands share."""
    click.get_current_context().obj = scope


@session.command()
@scope_options
def reset(scope: Scope) -> None:
    """Forget what the session has written and read.

    This is the way on when some of that is gone for good. It needs no running host.
    """
    root = scope.chosen().credentials.network.root
    file = SessionFile(scope.session, root) if scope.session else SessionFile.of_machine(root)
    if scope.session and not scope.session.exists():
        raise NotFound(f"there is no file {scope.session}")
    if scope.session and file.holds_something_else():
        raise BadInput(f"{file.path} does not hold a session's token, and is left as it is")
    file.reset()
    terminal.say("the next command starts a new session")
