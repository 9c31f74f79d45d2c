"""What the tests of Raft groups on a swarm share. Most of them use one bucket, named "b"."""

import contextlib
import itertools

import pytest
import trio

from ringway import Unavailable
from ringway.inspection import Internals
from ringway.raft import RAFT_SERVICE
from ringway.raft.storage.keyspace import keyspaces_in
from ringway.testing import Linearizability
from ringway_overlay.tasks import open_nursery

GROUP = "bucket/b"
OVERLAYS = ["kademlia", "chord", "pastry", "can"]


def bucket_of(peer, name="b"):
    return peer.bucket(name, consistent=True)


async def value(peer, key="k", bucket="b"):
    entry = await bucket_of(peer, bucket).get(key)
    return entry and entry.value


async def contents(peer):
    return {entry.key: entry.value for entry in await bucket_of(peer).list()}


async def create_bucket(swarm, content=b"v"):
    """Return a client that has put the key "k", once every member has applied that."""
    client = await swarm.client()
    await bucket_of(client).put("k", content)
    await swarm.settle_groups()
    await trio.sleep(1)
    return client


def roles(swarm, group=GROUP):
    """A group's live voters, with the leader first."""
    leader = swarm.leader(group)
    return [leader, *(each for each in swarm.voters(group) if each is not leader)]


def outsiders(swarm, group=GROUP):
    return [each for each in swarm.peers if each not in swarm.voters(group)]


async def status_of(peer, group=GROUP):
    (status,) = (each for each in await peer.raft_status() if each.name == group)
    return status


def states(status):
    return sorted(member.state for member in status.members)


def hosts_in(status):
    return {member.host for member in status.members}


async def until(condition, timeout=120):
    with trio.fail_after(timeout):
        while not condition():  # noqa: ASYNC110 - the swarm signals nothing
            await trio.sleep(0.01)


async def assert_refuses(peer, match="no majority"):
    with pytest.raises(Unavailable, match=match):
        await value(peer)


async def restart_all(swarm, hosts):
    async with open_nursery() as nursery:
        for host in hosts:
            nursery.start_soon(swarm.restart, host)


async def restore(swarm, backups):
    """Crash some hosts together, and start each from its backup."""
    await swarm.kill(*(host for host in backups if host in swarm.peers))
    for host, disk in backups.items():
        swarm.site(host).disk = disk
    await restart_all(swarm, backups)


def back_up(swarm, hosts):
    return {host: swarm.site(host).disk.copy() for host in hosts}


def driver_of(host):
    return Internals(host).service(RAFT_SERVICE).host.driver


def rows_of(swarm, host, group=GROUP):
    """A replica's data, as its disk has it."""
    query = "SELECT key, substr(value, 5) FROM raft_rows WHERE keyspace = ?"
    keyspace = driver_of(host).stored(group).record.data
    return dict(swarm.site(host).disk.memory.connect().execute(query, [keyspace]))


def garbage_on(swarm, host):
    """The keyspaces on a host's disk that belong to none of its replicas."""
    driver = driver_of(host)
    records = [driver.stored(name).record for name in (*driver.running, *driver.stopped)]
    used = {0, *(each.log for each in records), *(each.data for each in records)}
    return {*keyspaces_in(swarm.site(host).disk.memory.connect())} - used


async def assert_replicas_agree(swarm):
    await swarm.settle_groups()
    await trio.sleep(2)
    leader, *followers = roles(swarm)
    assert followers
    for follower in followers:
        assert rows_of(swarm, follower) == rows_of(swarm, leader)


@contextlib.asynccontextmanager
async def load(*clients, pause=0.3, tolerated=Unavailable):
    """Write and read during the block. All of it, with a last listing, must be linearizable."""
    checker, is_over, numbers = Linearizability(), trio.Event(), itertools.count()

    async def work(client):
        bucket = bucket_of(client)
        while not is_over.is_set():
            with contextlib.suppress(tolerated):
                number = next(numbers)
                await checker.put(bucket, f"load/{number % 50}", b"%d" % number)
                await checker.get(bucket, f"load/{number // 2 % 50}")
            await trio.sleep(pause)

    async with open_nursery() as nursery:
        for client in clients:
            nursery.start_soon(work, client)
        await trio.sleep(1)
        yield
        is_over.set()
    assert await checker.list(bucket_of(clients[0]), "load/")
    assert not checker.faults()
