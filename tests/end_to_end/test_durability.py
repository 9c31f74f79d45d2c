import contextlib
import functools
import itertools
import json
import os
import resource
import signal
import sqlite3

import pytest
import trio

import ringway


async def write_until_killed(ticket, pids, *, writes, writers):
    """Return what was acknowledged. The processes die with every other writer's put under way."""
    acknowledged, numbers = {}, itertools.count()

    async def keep_writing():
        for number in numbers:
            bucket, key, value = "all" if number % 4 else "every", f"k{number}", os.urandom(50)
            await peer.bucket(bucket, everywhere=bucket == "every").put(key, value)
            acknowledged[bucket, key] = value
            if len(acknowledged) == writes:
                for pid in pids:
                    os.kill(pid, signal.SIGKILL)
                nursery.cancel_scope.cancel()

    async with ringway.open_peer(ticket) as peer, trio.open_nursery() as nursery:
        for _ in range(writers):
            nursery.start_soon(keep_writing)
    return acknowledged


async def read_back(ticket, keys):
    """With no session, which would wait for what is missing."""
    async with ringway.open_peer(ticket) as peer:
        entries = {(bucket, key): await peer.bucket(bucket).get(key) for bucket, key in keys}
    return {name: entry and entry.value for name, entry in entries.items()}


def test_every_acknowledged_write_survives_the_killing_of_every_process(cli, inline):
    cli.run("swarm", "up", "-n", 5, "--processes", 2, "--detach")
    pids = {
        peer["pid"] for peer in json.loads(inline(cli, "swarm", "status", "--json").stdout)["peers"]
    }
    ticket = inline(cli, "invite", "--allow", "client").stdout
    acknowledged = trio.run(
        functools.partial(write_until_killed, ticket, pids, writes=40, writers=8)
    )
    cli.wait_for_workers_to_end()
    assert "warning" not in cli.run("swarm", "up", "--detach").stderr
    assert trio.run(read_back, ticket, acknowledged) == acknowledged
    inline(cli, "health")


def test_a_full_disk_fails_puts_and_loses_nothing(cli, inline):
    if not hasattr(resource, "prlimit"):
        pytest.skip("only Linux can limit another process's files")
    inline(cli, "init")
    host = cli.start("peer", "--listen", "127.0.0.1:0", until="ready")
    inline(cli, "kv", "put", "k", "before")
    roomy = resource.prlimit(host.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(host.pid, resource.RLIMIT_FSIZE, (0, roomy[1]))
    assert "store.db" in inline(cli, "kv", "put", "k", "refused", status=3).stderr
    assert inline(cli, "kv", "get", "k").stdout == "before"

    resource.prlimit(host.pid, resource.RLIMIT_FSIZE, roomy)
    inline(cli, "kv", "put", "other", "after")
    assert inline(cli, "kv", "list", "--values").stdout == "k  before\nother  after\n"


def damage(path):
    with path.open("r+b") as file:
        file.seek(4096)
        file.write(b"\xff" * 8192)


def make_newer(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")


def check_refusals(path, start):
    sound = path.read_bytes()
    for spoil, cause in ((damage, "damaged|malformed"), (make_newer, "format 99")):
        spoil(path)
        spoiled, message = path.read_bytes(), start().stderr
        assert str(path) in message
        assert any(word in message for word in cause.split("|")), message
        assert path.read_bytes() == spoiled
        path.write_bytes(sound)


def test_a_host_refuses_a_folder_in_use_and_a_database_that_it_cannot_read(cli, inline):
    inline(cli, "init")
    host = cli.start("peer", "--listen", "127.0.0.1:0", until="ready")
    inline(cli, "kv", "put", "k", "v")
    folder = cli.home / "networks" / "default" / "host"
    assert "in use" in inline(cli, "peer", "--listen", "127.0.0.1:0", status=2).stderr
    assert "in use" in inline(cli, "kv", "get", "k", "--state", folder, status=2).stderr
    host.terminate()
    assert host.wait() == 0
    check_refusals(folder / "store.db", lambda: inline(cli, "peer", status=2))


def test_a_swarm_does_not_start_on_a_database_that_it_cannot_read(cli, inline):
    up = cli.start("swarm", "up", "-n", 1, until="ready")
    inline(cli, "kv", "put", "k", "v")
    up.terminate()
    up.wait()
    path = cli.home / "networks" / "kademlia" / "peers" / "0" / "store.db"
    check_refusals(path, lambda: inline(cli, "swarm", "up", "--detach", status=2))
    assert "not running" in inline(cli, "kv", "get", "k", status=3).stderr
    inline(cli, "swarm", "rm")
    assert not list(cli.home.glob("sessions/*"))
