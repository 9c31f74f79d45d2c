"""Reading the README and the pages of docs/, for the tests that hold them to the code."""

import ast
import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)


class Snippet(NamedTuple):
    language: str
    source: str
    output: str  # the block of text that follows it

    def compiled(self):
        """Evaluating it gives a coroutine, if it awaits outside a function."""
        return compile(self.source, "<snippet>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


def page(name, heading=None):
    """By its path under docs/, or by its name alone if no other page has that."""
    direct = ROOT / "docs" / name
    (path,) = [direct] if direct.exists() else (ROOT / "docs").glob(f"*/{name}")
    text = path.read_text()
    return text.split(f"\n## {heading}\n")[1].split("\n## ")[0] if heading else text


def snippets(text, *languages):
    found = [Snippet(*each) for each in FENCED.findall(text) if each[0] in languages]
    assert found
    return found


def assert_shows(shown, printed):
    """In what a page shows, `...` stands for anything within a line."""
    pattern = re.escape(shown.rstrip("\n")).replace(r"\.\.\.", ".*")
    assert re.fullmatch(pattern, printed.rstrip("\n")), f"the page has:\n{shown}\nnot:\n{printed}"
