import functools
import json
import time

KEYS = "abcdef"


def test_a_machine_retires_its_host_which_hands_over_and_stops(machines, inline):
    old, new = machines(), machines()
    inline(old, "init")
    assert "name the host" in inline(old, "retire", status=2).stderr
    leaving = old.start("peer", "--listen", "127.0.0.1:0", until="ready")
    inline(old, "kv", "create", "default", "--replicas", 1)
    for key in KEYS:
        inline(old, "kv", "put", key, "v")
    assert "last host" in inline(old, "retire", status=2).stderr

    inline(new, "join", inline(old, "invite", "--as-host").stdout)
    new.start("peer", until="ready")
    inline(old, "retire")
    assert leaving.wait() == 0
    assert leaving.stderr.readline().startswith("retired")
    assert inline(new, "kv", "list").stdout.split() == list(KEYS)


def test_a_swarm_names_its_dead_and_never_starts_the_retired_again(cli, inline):
    ringway = functools.partial(inline, cli)

    def peers():
        return json.loads(ringway("swarm", "status", "--json").stdout)["peers"]

    cli.run("swarm", "up", "-n", 3, "--processes", 1, "--detach")
    for key in KEYS:
        ringway("kv", "put", key, "v")
    dead, leaving, last = peers()
    ringway("swarm", "kill", dead["id"])
    report = ringway("health", "--json", status=3)
    assert json.loads(report.stdout)["absent"] == [dead["id"]]
    assert f"ringway retire {dead['id'][:8]}" in report.stderr

    ringway("retire", "no such host", status=1)
    ringway("retire", dead["id"][:8])
    ringway("retire", leaving["address"])
    while peers() != [last]:
        time.sleep(0.2)
    ringway("health")
    assert "1 peer," in ringway("swarm", "up", "--detach").stderr
    assert ringway("kv", "list").stdout.split() == list(KEYS)


def test_nothing_is_retired_or_founded_by_mistake(cli, inline):
    cli.run("swarm", "up", "-n", 2, "--processes", 1, "--detach")
    inline(cli, "kv", "put", "k", "v")
    assert "--force" in inline(cli, "retire", "a" * 64, status=1).stderr
    assert "no host" in inline(cli, "retire", "a" * 64, "--force", status=2).stderr
    inline(cli, "swarm", "kill", "--count", 2)
    assert "swarm up" in inline(cli, "swarm", "add", status=2).stderr
