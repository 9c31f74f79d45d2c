"""`ringway kv create`, `recover` and `session`."""

import click

from ringway import BadInput, Peer, Unavailable
from ringway.inspection import Internals
from ringway.metadata import METADATA_SERVICE
from ringway.store import is_consistent
from ringway.store.consistent import group_of
from ringway.store.names import BUILT_IN, check_bucket
from ringway.store.protocol import BucketSettings
from ringway_tools.cli.common import terminal
from ringway_tools.cli.hosts.raft import group_advice
from ringway_tools.cli.hosts.recover import recover_groups, yes_option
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

    async def main(peer: Peer) -> BucketSettings:
        await peer.bucket(
            name, replicas=scope.replicas, everywhere=scope.everywhere, consistent=scope.consistent
        ).create()
        if await _is_consistent(peer, name, scope):
            metadata = Internals(peer).service(METADATA_SERVICE)
            group = await metadata.open(metadata.clients.of(group_of(name), f"the bucket {name}"))
            assert group, "it has just been created"
            return BucketSettings(group.voters, consistent=True)
        wanted = BucketSettings(scope.replicas) if scope.replicas or scope.everywhere else None
        settings = await Internals(peer).store.settings(name, wanted, create=False)
        assert settings, "it has just been created"
        return settings

    settings = scope.with_peer(main)
    if scope.json:
        report = {"bucket": name, "replicas": settings.replicas, "everywhere": settings.everywhere}
        terminal.show_json(report | {"consistent": True} if settings.consistent else report)
    elif settings.replicas:
        has = "is consistent, and has" if settings.consistent else "has"
        terminal.say(f"the bucket {name} {has} {terminal.count(settings.replicas, 'replica')}")
    else:
        terminal.say(f"the bucket {name} has a copy on every host")


@click.command()
@click.argument("name", metavar="BUCKET")
@yes_option
@scope_options
def recover(name: str, yes: bool, scope: Scope) -> None:
    """Give up on the shards that have no copy in reach.

    Their keys then read as absent, instead of failing. `ringway health` shows how many there are.
    For a consistent bucket with no majority, it says what may be lost, asks, and goes on from the
    best copy in reach.
    """
    built_in = name in BUILT_IN
    if not built_in:
        check_bucket(name)

    async def main(peer: Peer) -> int | None:
        if await _is_consistent(peer, name, scope):
            return None
        wanted = BucketSettings(scope.replicas) if scope.replicas else None
        if not (built_in or await Internals(peer).store.settings(name, wanted, create=False)):
            raise NotFound(f"there is no bucket named {name}")
        return await peer.recover(name)

    with terminal.progress("looking for copies"):
        shards = scope.with_peer(main)
    if shards is None:
        _recover_consistent(name, scope, yes=yes)
    elif scope.json:
        terminal.show_json({"bucket": name, "recovered": shards})
    elif shards:
        terminal.say(f"gave up what {terminal.count(shards, 'shard')} of {name} held")
        terminal.say("sessions that had used those keys need `ringway kv session reset`")
    else:
        terminal.say(f"nothing to give up: every shard of {name} has a copy in reach")


def _recover_consistent(name: str, scope: Scope, *, yes: bool) -> None:
    with terminal.progress("asking each host"):
        groups = scope.with_peer(Peer.raft_status)
    group = next((each for each in groups if each.name == group_of(name)), None)
    recovered: list[str] = []
    if not group and all(each.has_majority for each in groups):
        raise NotFound(f"there is no consistent bucket named {name}")
    if not group:
        raise Unavailable("\n".join([f"{name} has no copy in reach", *group_advice(groups, scope)]))
    if group.has_majority:
        terminal.say(f"nothing to give up: {name} has a majority in reach")
    else:
        recovered, _ = recover_groups([group], scope, yes=yes)
    if scope.json:
        terminal.show_json({"bucket": name, "recovered": len(recovered)})


async def _is_consistent(peer: Peer, name: str, scope: Scope) -> bool:
    if scope.consistent or scope.replicas or scope.everywhere:
        return bool(scope.consistent)
    return await is_consistent(Internals(peer).store, name)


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
