"""A newcomer's first steps print what the pages say."""

from tests.end_to_end.reader import Reader
from tests.manual import ROOT, page


def test_the_readme(cli, inline, monkeypatch, tmp_path):
    Reader(cli, inline, monkeypatch, tmp_path).follow((ROOT / "README.md").read_text())


def test_getting_started(cli, inline, monkeypatch, tmp_path):
    text = page("getting-started.md")
    on_any_port = text.replace("$ ringway web", "$ ringway web --listen 127.0.0.1:0")
    Reader(cli, inline, monkeypatch, tmp_path).follow(on_any_port.replace(":7480", ":..."))
