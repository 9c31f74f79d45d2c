"""A swarm's Raft groups, as an operator sees them: lost, restarted, copied and recovered."""

import functools
import io
import json
import shutil
import sys

import pytest

from tests.end_to_end.conftest import objects


class Keyboard(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def ringway(cli, inline):
    return functools.partial(inline, cli)


def groups_of(ringway):
    return {g["name"]: g for g in objects(ringway("raft", "status", "--json"))}


def test_a_lost_majority_is_reported_and_recovered_only_by_consent(cli, ringway, monkeypatch):
    cli.start("swarm", "up", "-n", 3, until="ready")
    members = groups_of(ringway)["root"]["members"]
    assert sorted(each["role"] for each in members) == ["leader", "voter", "voter"]
    for bucket in "ab":
        ringway("kv", "add", bucket, "n", 7)
    assert "nothing to recover" in ringway("recover").stderr

    dead = [each["host"] for each in members[:2]]
    report = ringway("swarm", "kill", *dead).stderr
    assert "no majority is left for the groups root, bucket/a, bucket/b" in report
    health = ringway("health", "--json", status=3)
    assert [each["has_majority"] for each in json.loads(health.stdout)["groups"]] == [False] * 3
    for text in report, health.stderr:
        assert text.index("ringway swarm up") < text.index("ringway recover")
    assert "cannot drop" in ringway("retire", dead[0]).stderr

    refusal = ringway("recover", status=2).stderr
    assert "bucket/a: only 1 of 3 voters" in refusal
    assert "may lose" in refusal
    assert "--yes" in refusal
    monkeypatch.setattr(sys, "stdin", Keyboard("\nyes\n"))
    assert "nothing was changed" in ringway("kv", "recover", "a", status=2).stderr
    assert "recovered the group bucket/a" in ringway("kv", "recover", "a").stderr
    (report,) = objects(ringway("recover", "--yes", "--json"))
    assert report["recovered"] == ["root", "bucket/b"]
    assert [ringway("kv", "add", bucket, "n", 1).stdout for bucket in "ab"] == ["8\n", "8\n"]


def test_a_copy_of_a_swarm_comes_back_by_itself_in_a_new_epoch(cli, machines, inline, ringway):
    cli.start("swarm", "up", "-n", 2, until="ready")
    revision = int(ringway("kv", "put", "k", "v", "--consistent").stdout)
    ringway("swarm", "down")
    shutil.copytree(cli.home, (copy := machines()).home)
    copy.start("swarm", "up", until="ready")
    there = functools.partial(inline, copy)
    assert [each["epoch"] > 0 for each in groups_of(there).values()] == [True, True]
    assert there("kv", "get", "k", "--revisions").stdout == f"{revision}  v\n"


def test_a_swarm_from_before_root_groups_comes_up_and_is_given_one(cli, ringway):
    ringway("init", "--name", "old")
    folder = cli.home / "networks" / "old"
    (folder / "unfounded").unlink()
    plan = {"version": 1, "first_size": 2, "processes": 1, "addresses": [None, None]}
    (folder / "swarm.json").write_text(json.dumps(plan))
    up = cli.start("swarm", "up", until="note")
    assert "`ringway recover` founds one" in up.announcement
    assert up.stderr.readline().startswith("ready")
    assert "founded" in ringway("recover", "--yes").stderr
    assert len(groups_of(ringway)["root"]["members"]) == 2


def test_a_live_only_network_says_that_it_has_no_groups(cli, ringway):
    cli.start("swarm", "up", "-n", 1, "--live-only", until="ready")
    ringway("init", "--live-only")
    assert [each["live_only"] for each in objects(ringway("network", "list", "--json"))] == [
        True
    ] * 2
    assert "live-only, ready" in ringway("swarm", "status").stdout
    ringway("network", "use", "kademlia")
    assert groups_of(ringway) == {}
    assert "--live-only" in ringway("kv", "add", "n", 1, status=2).stderr


def test_a_host_that_is_said_to_be_restored_does_not_vote_in_its_old_epoch(cli, ringway):
    ringway("init")
    host = cli.start("peer", "--listen", "127.0.0.1:0", until="ready")
    host.terminate()
    assert host.wait() == 0
    cli.start("peer", "--restored", until="ready")
    with cli.start("raft", "status", "--json", until=None) as status:
        root = json.load(status.stdout)
    assert root["epoch"] or [each["state"] for each in root["members"]] == ["restored"]
