"""A database that may open at the next try gives the status on which a service is restarted."""

import contextlib
import resource
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

FORMAT_1 = Path(__file__).parents[1] / "peers" / "format-1"


def test_a_locked_database_gives_status_3_and_no_advice_to_move_it(cli, inline, monkeypatch):
    shutil.copytree(FORMAT_1, cli.home)
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda *a, **options: connect(*a, **options, timeout=0))
    with contextlib.closing(connect(cli.home / "networks/kept/host/store.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        message = inline(cli, "peer", "--listen", "127.0.0.1:0", status=3).stderr
    assert "locked" in message
    assert "move" not in message


def test_a_disk_with_no_room_to_migrate_gives_status_3_and_loses_nothing(cli, inline):
    shutil.copytree(FORMAT_1, cli.home)
    ended = subprocess.run(
        [Path(sys.executable).with_name("ringway"), "peer", "--listen", "127.0.0.1:0"],
        env={"RINGWAY_HOME": str(cli.home), "PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192)),
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )
    assert (ended.returncode, "store.db" in ended.stderr) == (3, True)
    assert "move" not in ended.stderr
    cli.start("peer", "--listen", "127.0.0.1:0", until="ready")
    assert inline(cli, "kv", "list", "--values").stdout == "colour  red\nlease  y\n"
