"""The files, folders and classes that the pages on internals name are in the source."""

import re

import pytest

from tests.manual import FENCED, ROOT, page

PACKAGES = [ROOT / "peers/ringway", ROOT / "overlay/ringway_overlay", ROOT / "tools/ringway_tools"]
PAGES = sorted((ROOT / "docs/internals").glob("*.md"))
PATH = re.compile(r"`((?:[a-z_]+/)*[a-z_]+(?:/|\.py))`")


def missing_paths(text):
    """A path starts at the repository's root or a package's. A bare file name may be anywhere."""

    def exists(path):
        if "/" not in path:
            return any(any(package.rglob(path)) for package in PACKAGES)
        return any((root / path).exists() for root in [ROOT, *PACKAGES])

    return [path for path in PATH.findall(FENCED.sub("", text)) if not exists(path)]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_every_path_exists(path):
    text = re.sub(r"\[`[^`]*`\]\(.*?\)", "", path.read_text())  # links have a test of their own
    assert missing_paths(text) == []


def test_a_path_that_has_moved_is_noticed():
    text = "`link/link.py`, `link/mtu.py`, `gone.py` and `gone/`"
    assert missing_paths(text) == ["link/mtu.py", "gone.py", "gone/"]


def test_the_classes_and_methods_of_the_walkthrough_exist():
    source = "".join(path.read_text() for package in PACKAGES for path in package.rglob("*.py"))
    classes = re.findall(r"^class (\w+)(.*\n(?:[ )].*\n|\n)*)", source, re.MULTILINE)
    named = re.findall(r"`([A-Z]\w+)(?:\.(\w+))?`", page("walkthrough.md"))
    assert named
    for cls, method in named:
        bodies = [body for name, body in classes if name == cls]
        assert any(not method or f"def {method}(" in body for body in bodies), (cls, method)
