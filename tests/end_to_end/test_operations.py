"""The procedures of docs/guide/operations.md that need no real network."""

import re
import shutil
import signal
import subprocess

import pytest

from ringway_overlay.access import Ticket
from tests.end_to_end.conftest import COMMAND
from tests.manual import page


def stop(host):
    host.send_signal(signal.SIGTERM)
    assert host.wait() == 0


def test_a_stopped_hosts_backup_restores_its_data_and_tickets_at_another_address(machines, inline):
    old, new = machines(), machines()
    inline(old, "init")
    host = old.start("peer", "--listen", "127.0.0.1:0", until="ready")
    ticket = inline(old, "invite", "--allow", "client").stdout
    inline(old, "kv", "put", "k", "v", ticket=ticket)
    stop(host)
    shutil.unpack_archive(shutil.make_archive(old.home, "gztar", old.home), new.home)
    shutil.rmtree(old.home)

    address = new.start("peer", "--listen", "127.0.0.2:0", until="ready").announcement.split()[-1]
    assert inline(old, "kv", "get", "k", "--contact", address, ticket=ticket).stdout.strip() == "v"


def test_a_ticket_names_loopback_only_with_a_warning_and_for_want_of_anything_else(cli, inline):
    inline(cli, "init")
    stop(cli.start("peer", "--listen", "127.0.0.1:0", until="ready"))
    assert "only on this machine" in inline(cli, "invite", "--as-host").stderr
    far = inline(cli, "invite", "--as-host", "--contact", "fleet.example", "--contact", "0.0.0.0")
    assert (Ticket.parse(far.stdout).contacts, far.stderr) == (("fleet.example:7400",), "")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_unit(tmp_path):
    [text] = re.findall(r"```ini\n(.*?)```", page("operations.md"), re.DOTALL)
    unit = tmp_path / "ringway.service"
    unit.write_text(text.replace("/opt/ringway/bin/ringway", COMMAND))
    verdict = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert verdict.returncode == 0
    assert unit.name not in verdict.stderr
