"""What the store's scenarios share."""

import trio

from ringway.inspection import Internals
from ringway.store.names import shard_of
from ringway.store.shard import ShardId


def shard(key, bucket="b"):
    return ShardId(bucket, shard_of(key))


def by_rank(swarm, key="k", bucket="b"):
    """The hosts, starting with those that should hold a key."""
    position = shard(key, bucket).position
    return sorted(
        swarm.peers,
        key=lambda host: swarm.geometry.distance(position, Internals(host).router.geometry.me),
    )


def replicas_of(host):
    return Internals(host).store.server.context.replicas


def holders(swarm, key="k"):
    """The hosts that do."""
    return [host for host in by_rank(swarm, key) if replicas_of(host).get(shard(key))]


async def value(peer, key="k", **options):
    entry = await peer.bucket("b").get(key, **options)
    return entry and entry.value


async def until_healthy(swarm, timeout=60):
    with trio.fail_after(timeout):
        while not (await swarm.peers[0].health()).ok:  # noqa: ASYNC110
            await trio.sleep(1)


def connection_of(host):
    return replicas_of(host).storage.database._connection


def fill_disk(host):
    """Return a function that makes room again."""
    connection = connection_of(host)
    connection.execute("PRAGMA max_page_count = 1")
    return lambda: connection.execute("PRAGMA max_page_count = 1000000")
