"""Seeded runs of the store's experiments, and bugs planted for them to find."""

import json
import math
import shlex

import pytest
import trio
from click.testing import CliRunner

from ringway import BadInput
from ringway.store.shard import rows
from ringway.store.shard.transfer import Copier
from ringway.testing import History
from ringway_tools.cli.root import ringway
from ringway_tools.lab.checker import Checker
from ringway_tools.lab.experiment import Setup, run
from ringway_tools.lab.nemesis.nodes import Nodes
from ringway_tools.lab.store import audit
from ringway_tools.lab.store.disks import DiskTracker
from ringway_tools.lab.store.experiments import Replacement, StoreUnderFaults
from ringway_tools.lab.store.replicas import differences
from tests.peers.pubsub.scenarios import on_swarm
from tests.peers.store.scenarios import connection_of, holders
from tests.seeds import seeds_to_search, shifted, with_seed
from tests.tools.lab import planted


def lab(command):
    _, *arguments = shlex.split(command)
    return CliRunner().invoke(ringway, with_seed(arguments), catch_exceptions=False)


def test_the_promises_hold_through_faults_while_tombstones_are_reaped():
    row = run(
        Setup("sim", "kademlia", {}, 5, seed=shifted(1)),
        StoreUnderFaults(),
    )
    assert row["faults"] == []
    assert len(row["struck"]) >= StoreUnderFaults.strikes
    assert min(row["disturbed_reads"], row["shards_reaped"]) > 0


@pytest.mark.parametrize(
    ("bug", "violation", "kinds"),
    [
        (planted.unsaved_seal, "forgot", "join,restart"),
        (planted.reused_writer_id, "reused_dot", "wipe"),
        (planted.wiped_holder_that_counts, "stale", "stale-majority"),
        (planted.shard_read_with_no_quorum, "stale", "partition"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, bug, violation, kinds):
    """Any change to the peers shifts every draw, so no one seed is relied on."""

    def is_caught(seed):
        row = run(Setup("sim", "kademlia", {}, 3, seed), StoreUnderFaults(60, 2, kinds))
        return violation in row["by_kind"]

    with monkeypatch.context() as planting:
        bug(planting)
        seed = next(filter(is_caught, seeds_to_search(60)))
    assert not is_caught(seed)


def test_replacing_every_host_hides_no_key():
    row = run(
        Setup("sim", "kademlia", {}, 4, seed=shifted(1)), Replacement(replace_every=30, keys=6)
    )
    assert row["faults"] == []
    assert row["fresh_reads"] > 0.95 * row["gets"]


def test_a_violation_fails_the_command_and_says_how_to_replay_it(monkeypatch, capfd):
    planted.short_quorum(monkeypatch)
    assert lab("ringway lab store --peers 4 --operations 60 --strikes 0 --json").exit_code == 5
    out, err = capfd.readouterr()
    assert json.loads(out)["violations"] > 0
    assert "To replay it: ringway lab store" in err


def test_too_few_hosts_are_refused():
    with pytest.raises(BadInput, match="needs --peers 3"):
        lab("ringway lab store --peers 2")


@pytest.mark.parametrize("has_spread", [False, True])
@on_swarm(3)
async def test_a_wipe_excuses_only_a_write_that_no_other_disk_has(swarm, has_spread):
    history, (writer, reader, _) = History(), swarm.peers
    DiskTracker(history, swarm, nodes := Nodes(swarm, []))
    await writer.bucket("b", everywhere=True).create()
    if not has_spread:
        swarm.partition([writer])
    await history.recording(writer.bucket("b"), everywhere=True).put("k")
    await trio.sleep(5)
    await nodes.kill([writer])
    swarm.heal()
    await nodes.restart(writer, wipe=True)
    swarm.site(reader).disk.memory.connection.executescript("DELETE FROM versions WHERE key = 'k'")
    history.healed()
    assert await history.recording(reader.bucket("b"), everywhere=True).get("k") is None
    verdict = history.verdict()
    assert (verdict.count("lost"), len(verdict.excused)) == ((1, 0) if has_spread else (0, 1))


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        ("UPDATE versions SET value = x'00' WHERE key = 'k'", "differ"),
        ("DELETE FROM versions WHERE key = 'k'", "differ"),
        ("DELETE FROM shards WHERE bucket = 'b'", "on 2 hosts, not 3"),
    ],
)
@on_swarm(3)
async def test_replicas_are_compared_by_their_rows(swarm, damage, complaint):
    await swarm.peers[0].bucket("b").put("k", b"v")
    await trio.sleep(1)
    machines = [*map(swarm.site, holders(swarm))]
    assert not list(differences(machines, []))
    machines[0].disk.memory.connection.executescript(damage)
    (difference,) = differences(machines, [])
    assert complaint in difference


@pytest.mark.parametrize(("ttl", "are_equal"), [(3600, True), (None, False)])
@on_swarm(3)
async def test_only_a_value_that_expires_may_be_reaped_early(swarm, ttl, are_equal):
    await swarm.peers[0].bucket("b").put("k", b"v", ttl=ttl)
    await trio.sleep(1)
    connection_of(swarm.peers[0]).execute("UPDATE versions SET dies = 0")
    rows.reap(connection_of(swarm.peers[0]), math.inf, 10)
    assert (not list(differences([*map(swarm.site, swarm.peers)], []))) == are_equal


@pytest.mark.parametrize("has_crashed", [False, True])
@on_swarm(1)
async def test_an_empty_copy_is_unequal_unless_a_crash_ended_its_download(
    swarm, monkeypatch, has_crashed
):
    async def hang(*_):
        await trio.sleep_forever()

    monkeypatch.setattr(audit, "_CONVERGENCE_TIMEOUT", 1)
    monkeypatch.setattr(Copier, "catch_up", hang)
    await swarm.peers[0].bucket("b", everywhere=True).put("k", b"v")
    client, checker = await swarm.client(), Checker()
    with trio.move_on_after(2):
        await client.bucket("b", everywhere=True).get("k")
    if has_crashed:
        client = await swarm.restart(client)
    await audit.StoreChecker(swarm, checker).await_convergence([client])
    assert checker.conclude()["by_kind"] == ({} if has_crashed else {"unequal": 1})


@on_swarm(3)
async def test_a_delete_that_was_reaped_before_it_returned_had_its_quorum(swarm):
    history, host = History(), swarm.peers[0]
    disks = DiskTracker(history, swarm, Nodes(swarm, []))
    bucket = history.recording(host.bucket("b"))
    await bucket.put("k")
    await trio.sleep(1)

    def reap_all(_):
        for each in swarm.peers:
            rows.reap(connection_of(each), math.inf, 10)

    history.on_stored.insert(0, reap_all)
    assert await bucket.delete("k")
    assert not disks.faults
