"""`ringway web` as a command, and the examples of its pages."""

import re
import shutil
import signal
import socket
import sys
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

import ringway_tools.web
from tests.end_to_end.conftest import TIMEOUT
from tests.end_to_end.reader import Reader
from tests.manual import ROOT, page
from tests.tools.web.support import TOKEN, Site


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
def test_the_examples_print_what_the_pages_say(in_swarm, inline, tmp_path, monkeypatch):
    monkeypatch.setitem(in_swarm.environment, "RINGWAY_WEB_TOKEN", TOKEN)
    monkeypatch.setitem(in_swarm.environment, "no_proxy", "*")
    in_swarm.start("serve", "shout", "--", "tr", "a-z", "A-Z", until="serving")
    web = in_swarm.start("web", "--listen", "127.0.0.1:0", until="web: ")
    url = re.fullmatch(r"web: (http://[\d.:]+)/\n", web.announcement)[1]
    pages = (page("gateway.md") + page("web.md")).replace("http://127.0.0.1:7480", url)
    Reader(in_swarm, inline, monkeypatch, tmp_path).follow(pages)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_with_streams_open_and_one_of_them_stuck(in_swarm, how):
    web = in_swarm.start("web", "--listen", "127.0.0.1:0", until="web: ")
    url, token = re.fullmatch(r"web: (\S+)/#token=(\S{32})\n", web.announcement).groups()
    site = Site(url, token=token)
    with site.subscribe("idle"), site.subscribe("stuck"):
        site.ask("POST", "/v1/publish", {"subject": "stuck", "data": "x" * (12 << 20)})
        web.send_signal(how)
        assert web.wait(TIMEOUT) == 128 + how
    assert web.stderr.read() == ""


def test_after_a_signal_it_serves_a_client_until_that_releases_its_lock(in_swarm, inline):
    web = in_swarm.start("web", "--listen", "127.0.0.1:0", until="web: ")
    url, token = re.fullmatch(r"web: (\S+)/#token=(\S{32})\n", web.announcement).groups()
    site = Site(url, token=token)
    lease = site.ask("POST", "/v1/lock/parting", ttl=60).json["lease"]
    web.terminate()
    assert "to release their locks" in web.stderr.readline()
    holding = {"Ringway-Holding": lease}
    site.ask("PUT", "/v1/kv/parting/k", b"last", holding, consistent="true", status=204)
    site.ask("DELETE", f"/v1/lease/{lease}", status=204)
    assert web.wait(TIMEOUT) == 128 + signal.SIGTERM
    assert "parting" not in inline(in_swarm, "locks").stdout


def test_mistakes_get_a_clear_error(in_swarm, inline, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        refusal = inline(in_swarm, "web", "--listen", address, status=2).stderr
    assert refusal == f"ringway: cannot serve HTTP at {address}: Address already in use\n"
    (file := tmp_path / "token").write_text("short\n")
    assert "16 to 512" in inline(in_swarm, "web", "--token-file", file, status=2).stderr
    assert "`ringway web`" in inline(in_swarm, "swarm", "up", "--web", "--detach", status=2).stderr


@pytest.mark.parametrize("command", [["web"], ["swarm", "up", "--web"]], ids=" ".join)
def test_without_the_extra_it_says_how_to_install_it(cli, inline, monkeypatch, command):
    monkeypatch.setitem(sys.modules, "hypercorn", None)
    assert "pip install '.[web]'" in inline(cli, *command, status=2).stderr
    assert not list(cli.home.glob("networks/*"))


def test_the_wheel_holds_the_whole_page_which_loads_nothing_from_elsewhere():
    static = Path(ringway_tools.web.__file__).parent / "static"
    files = [each for each in static.rglob("*") if each.is_file()]
    shipped = {each.distribution_path for each in WheelBuilder(str(ROOT)).recurse_included_files()}
    assert static / "index.html" in files
    assert {f"ringway_tools/web/static/{each.relative_to(static)}" for each in files} <= shipped
    urls = {url for each in files for url in re.findall(r"https?://[^\"']+", each.read_text())}
    assert urls == {"http://www.w3.org/2000/svg"}


def test_a_host_serves_its_metrics(cli, inline):
    inline(cli, "init")
    host = cli.start("peer", "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0", until="metrics")
    url, token = re.search(r"(http\S+)/metrics, with the token (\S+)", host.announcement).groups()
    assert Site(url, token=token).metric("ringway_hosts_known") == 0
