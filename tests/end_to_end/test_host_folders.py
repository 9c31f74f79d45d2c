"""`ringway peer` with no `--state`, and the commands that find and delete its data."""

import signal
from pathlib import Path

from tests.end_to_end.conftest import objects


def stop(host):
    host.send_signal(signal.SIGTERM)
    assert host.wait() == 0


def test_a_host_under_a_ticket_has_a_folder_that_can_be_found_and_removed(machines, inline):
    owner, server = machines(), machines()

    def folders(machine):
        return objects(inline(machine, "network", "folders", "--json"))

    inline(owner, "init")
    assert "no state folder" in inline(owner, "peer", "--in-memory", "--restored", status=2).stderr
    first = owner.start("peer", "--in-memory", "--listen", "127.0.0.1:0", until="ready")
    inline(owner, "kv", "put", "k", "v")
    assert not folders(owner)

    ticket = server.environment["RINGWAY_TICKET"] = inline(owner, "invite", "--as-host").stdout
    host = server.start("peer", until="ready")
    (row,) = folders(server)
    assert host.stderr.readline() == f"note: its data is in {row['folder']}\n"
    assert f"host {row['host']} of default at {row['address']}" in host.announcement
    assert (row["network"], row["status"]) == (None, "running")
    stop(first)
    stop(host)

    again = server.start("peer", until="ready")
    assert again.announcement == host.announcement
    inline(server, "join", "--contact", row["address"], ticket)
    assert inline(server, "kv", "get", "k").stdout.strip() == "v"
    inline(server, "kv", "add", "counts", "n", "1")  # which waits for a leader
    inline(server, "health")
    assert "is running from" in inline(server, "network", "rm", "default", status=2).stderr
    stop(again)

    inline(server, "join", "--name", "alias", ticket)
    assert "stays" in inline(server, "network", "rm", "alias").stderr
    assert row["folder"] in inline(server, "network", "folders").stdout
    hosts = Path(row["folder"]).parent
    assert str(hosts) in inline(server, "network", "rm", "default").stderr
    assert not hosts.exists()

    Path(row["folder"]).mkdir(parents=True)
    inline(server, "network", "rm", row["network_id"][:7], status=1)
    inline(server, "network", "rm", row["network_id"][:8])
    assert not folders(server)
