"""Files through the installed `pub`, and other ways to start the command."""

import json
import subprocess
import sys

import pytest

FEATURES = [{"properties": {"mag": mag}} for mag in (1.5, 10)]


@pytest.mark.parametrize(
    ("name", "content", "options", "wanted"),
    [
        (
            "quakes.csv",
            "May\r\n\r\nOrt;mag;id\r\nSüd;1,5;12\r\nBö;10;007\r\n".encode("cp1252"),
            ["--encoding", "cp1252"],
            {"Ort": "Bö", "mag": 10, "id": "007"},
        ),
        (
            "quakes.geojson",
            json.dumps({"type": "FeatureCollection", "features": FEATURES}).encode(),
            [],
            FEATURES[1],
        ),
        ("page.json", b'{"data":\n[{"mag": 1}, {"mag": 3}]}', ["--at", "data"], {"mag": 3}),
    ],
    ids=["csv", "geojson", "at"],
)
def test_a_filter_sees_the_numbers_of_a_file(
    in_swarm, inline, tmp_path, name, content, options, wanted
):
    (path := tmp_path / name).write_bytes(content)
    events = in_swarm.subscribe(name, "--where", "mag >= 2 OR properties.mag >= 2", count=1)
    assert "published 2 events" in inline(in_swarm, "pub", name, "--file", path, *options).stderr
    assert events()[0]["attributes"] == wanted


def test_a_pipes_rows_are_published_as_they_arrive(in_swarm):
    events = in_swarm.subscribe("live", count=1)
    pub = in_swarm.start("pub", "live", "--file", "-", until=None, stdin=subprocess.PIPE)
    pub.stdin.write("a,b\nx,1\n\n")
    pub.stdin.flush()
    assert events()[0]["attributes"] == {"a": "x", "b": 1}
    assert "published 2 events" in pub.communicate("y,2\n")[1]


@pytest.mark.parametrize(
    "bad", ['{"net": "a.b"}', '{"net": "us", "at": [1e1, 2' + "0" * 20 + "]}", "{"]
)
def test_the_lines_before_a_bad_one_go_out_and_it_is_named(in_swarm, inline, tmp_path, bad):
    good = '{"net": "us", "at": {"depth": 3}}\n' * 1500
    (path := tmp_path / "t.jsonl").write_text(f"{good}\n{bad}\n{good}")
    message = inline(in_swarm, "pub", "t.{net}", "--file", path, status=2).stderr
    assert "line 1502: " in message
    assert "1,500 events went out" in message


def test_nothing_of_an_ambiguous_table_is_sent(in_swarm, inline, tmp_path):
    (path := tmp_path / "t.csv").write_text("a,b\n" + "x,1\n" * 50_000 + "y,some\n")
    message = inline(in_swarm, "pub", "t", "--file", path, status=2).stderr
    assert "line 50002" in message
    assert "0 events went out" in message


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pub", "a", "--at", "data"], "need --file"),
        (["pub", "a", "--encoding", "hex"], "not an encoding"),
        (["pub", "a", "--delimiter", ";;"], "not one character"),
        (["pub", "a", "--file", __file__, "--id", "x"], "give --id-from"),
        (["pub", "a", "id=1", "--file", __file__, "--id-from", "id"], "a repeat of the first"),
        (["pub", "a", "id=1.10", "--id-from", "id"], "text or a whole number"),
        (["pub", "a", "ID=1", "--id-from", "id"], "has only 'ID'"),
        (["stream", "read", "s", "--start", "01/02/2026"], "a time like"),
        (["mailbox", "create", "m", "a", "--start", "first"], "needs --stream"),
        (["init", "--set", "k=8", "--set", "k=4"], "'k' is given twice"),
        (["lab", "hops", "--set", "k=8", "--set", "k=8"], "'k' is given twice"),
    ],
)
def test_options_that_cannot_be_followed_are_refused(cli, inline, arguments, message):
    assert message in inline(cli, *arguments, status=2).stderr


def test_the_package_runs_as_the_command(cli):
    cli.command = [sys.executable, "-m", "ringway"]
    assert "Usage: ringway " in cli.run("--help").stdout
    assert "no swarm is running" in cli.run("swarm", "status", status=3).stderr
