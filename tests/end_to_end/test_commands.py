import json
import os
import pty
import signal

import pytest

from tests.end_to_end.conftest import objects


def test_values_are_json_where_they_parse_and_data_is_opaque(in_swarm, inline):
    events = in_swarm.subscribe("typed.*", count=2)
    pairs = ["n=1.5", "ok=true", "zip=01234", "tags=[1]", "at.depth=3", "word=NaN", "kind=a"]
    assert "--data" in inline(in_swarm, "pub", "typed.{kind}", *pairs, "--data", '{"a": 1}').stderr
    in_swarm.run("pub", "typed.b", "--data", os.fsdecode(b"\xff"))
    first, second = events()
    assert (first["subject"], first["data"], first["seq"]) == ("typed.a", '{"a": 1}', 1)
    assert first["attributes"] == {
        "n": 1.5,
        "ok": True,
        "zip": "01234",
        "tags": [1],
        "at": {"depth": 3},
        "word": "NaN",
        "kind": "a",
    }
    assert second["data_base64"] == "/w=="
    assert first["publisher"] != second["publisher"]


def test_a_bad_line_is_named_and_the_events_before_it_arrive(in_swarm):
    events = in_swarm.subscribe("lines", count=2)
    lines = b'{"n": 1}\n\n{"n": 2}\n{"n": }\n{"n": 4}\n'
    message = in_swarm.run("pub", "lines", "--file", "-", input=lines, status=2).stderr
    assert "line 4" in message
    assert "2 events went out" in message
    assert [event["attributes"]["n"] for event in events()] == [1, 2]


def test_a_timeout_fails_only_a_count_that_was_not_reached(in_swarm, inline):
    inline(in_swarm, "sub", "quiet", "--timeout", "50ms")
    inline(in_swarm, "sub", "quiet", "--timeout", "50ms", "--count", 1, status=3)


def test_ctrl_c_ends_a_subscriber_and_its_subscription(in_swarm, inline):
    sub = in_swarm.start("sub", "interrupted", until="subscribed")
    sub.send_signal(signal.SIGINT)
    assert (sub.wait(), sub.stderr.read()) == (130, "")
    assert objects(inline(in_swarm, "pub", "interrupted", "--json"))[0]["subscribers"] == 0


def test_a_closed_pipe_ends_a_subscriber_quietly(in_swarm, inline):
    sub = in_swarm.start("sub", "piped", until="subscribed")
    sub.stdout.close()
    inline(in_swarm, "pub", "piped")
    assert (sub.wait(), sub.stderr.read()) == (0, "")


def test_control_characters_do_not_reach_a_terminal(in_swarm, inline):
    screen, terminal = pty.openpty()
    sub = in_swarm.start("sub", "tty", "--count", 1, until="subscribed", stdout=terminal)
    inline(in_swarm, "pub", "tty", "text=\x1b[2J\x9b\u202e", "--data", "\x07")
    assert sub.wait() == 0
    shown = os.read(screen, 4096).decode()
    os.close(screen), os.close(terminal)
    assert shown.rstrip("\r\n").isprintable()
    assert r"\u001b[2J\u009b\u202e" in shown


def test_adverts_lists_who_wants_what_a_row_each(in_swarm, inline):
    where = "a = 1 OR\nb = '\x1b[2J'"
    events = in_swarm.subscribe("listed.*", "--where", where, count=1)
    (advert,) = objects(inline(in_swarm, "adverts", "listed.x", "--json"))
    assert (advert["kind"], advert["where"], advert["is_host"]) == ("subscription", where, False)
    _, row = inline(in_swarm, "adverts", "listed.>").stdout.splitlines()
    assert advert["peer"][:8] in row
    assert row.endswith(r"listed.*  a = 1 OR\nb = '\u001b[2J'")
    inline(in_swarm, "pub", "listed.n{a}", "a=1", "--wait", "delivered", "--slow", "wait")
    assert events()[0]["subject"] == "listed.n1"


def test_lookup_table_and_members_agree(in_swarm, inline):
    members = [each["id"] for each in objects(inline(in_swarm, "members", "--json"))]
    (route,) = objects(inline(in_swarm, "lookup", "a key", "--json"))
    assert route["owner"] == min(members, key=lambda id: int(id, 16) ^ int(route["key"], 16))
    assert (route["path"][-1], route["hops"]) == (route["owner"], len(route["path"]) - 1)
    table = objects(inline(in_swarm, "table", members[0][:12], "--json"))
    assert sorted(each["id"] for each in table) == members[1:]
    inline(in_swarm, "table", "127.0.0.1:1", status=1)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["sub", "a.>", "--where", "mag >= "], 2, "^"),
        (["sub", "sensors/#"], 2, "sensors.>"),
        (["sub", "a", "--timeout", "soon"], 2, "duration"),
        (["sub", "a"], 3, "no swarm is running"),
        (["sub", "a", "--network", "nowhere"], 2, "no network named"),
        (["pub", "a.*"], 2, "wildcard"),
        (["pub", "a", "hello"], 2, "NAME=VALUE"),
        (["pub", "a", "--file", "missing.jsonl"], 2, "No such file"),
        (["join", "ringway1.AAAA"], 2, "damaged"),
        (["swarm", "status"], 3, "no swarm is running"),
        (["swarm", "up", "--overlay", "ring"], 2, "no overlay"),
        (["swarm", "up", "--set", "successors=3"], 2, "no setting"),
        (["init", "--name", "../up"], 2, "cannot name a network"),
        (["init", "--set", os.fsdecode(b"k=\xff")], 2, "NAME=VALUE"),
        (["pub", "a", "--data", "[1]"], 3, "filters cannot see"),
        (["lab", "hops", "--set", "k=0"], 2, "k"),
    ],
)
def test_bad_input_names_its_cause(cli, inline, arguments, status, message):
    done = inline(cli, *arguments, status=status)
    assert message in done.stderr
    assert done.stdout == ""


def test_a_timeout_drops_nothing_that_was_acknowledged(in_swarm, inline):
    sub = in_swarm.start("sub", "unread", "--timeout", 2, until="subscribed")
    lines = b'{"padding": "%s"}\n' % (b"x" * 200) * 3000
    totals = json.loads(in_swarm.run("pub", "unread", "--file", "-", "--json", input=lines).stdout)
    inline(in_swarm, "sub", "other", "--timeout", 2)  # outlasts the first, whose pipe is full
    # All of them, unless the machine is so busy that the timeout came first.
    assert len(sub.communicate()[0].splitlines()) >= totals["delivered"]


def test_a_dotted_value_keeps_its_siblings(in_swarm):
    events = in_swarm.subscribe("nested", count=1)
    in_swarm.run("pub", "nested", "at.a=3", "--file", "-", input=b'{"at": {"a": 1, "b": 2}}')
    assert events()[0]["attributes"] == {"at": {"a": 3, "b": 2}}


def test_a_damaged_cache_of_contacts_is_ignored(cli, inline):
    inline(cli, "init")
    (cli.home / "networks" / "default" / "contacts.json").write_bytes(b"\xff")
    cli.start("peer", "--listen", "127.0.0.1:0", until="ready")
    assert len(objects(inline(cli, "members", "--json"))) == 1


@pytest.mark.parametrize("command", [["table"], ["retire"], ["swarm", "kill"]], ids=" ".join)
def test_an_unset_variable_names_no_host(in_swarm, inline, command):
    assert "PEER is empty" in inline(in_swarm, *command, "", status=2).stderr
