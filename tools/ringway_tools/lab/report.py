"""One HTML page with everything in it: the command, the table, the plot and every run."""

import base64
import html
from collections.abc import Sequence

import msgspec

from ringway_tools.lab.plot import draw
from ringway_tools.lab.results import RunGroup, as_table
from ringway_tools.lab.view import Presentation

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; margin: 2rem auto; max-width: 72rem; padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: 1.5rem 0 }
th, td { border-bottom: 1px solid #ddd; padding: .35rem .8rem; text-align: right }
th:first-child, td:first-child { text-align: left }
img { max-width: 100% }
pre { background: #f5f5f5; overflow-x: auto; padding: .8rem }
"""


def render(groups: Sequence[RunGroup], view: Presentation, command: str) -> str:
    header, *lines = as_table(groups, view, in_words=True)
    rows = [_row("th", header), *(_row("td", line) for line in lines)]
    image = base64.b64encode(draw(groups, view, "svg")).decode()
    runs = "\n".join(msgspec.json.encode(run).decode() for group in groups for run in group.runs)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>Ringway lab report</title>
<style>{_STYLE}</style>
<h1>Ringway lab report</h1>
<pre>{html.escape(command)}</pre>
<table>{"".join(rows)}</table>
<p>Means over the seeds, with 95% confidence intervals where there are several.
Ringway {html.escape(str(groups[0]["version"]))}.</p>
<img alt="The table's figures, plotted" src="data:image/svg+xml;base64,{image}">
<details><summary>Every run</summary><pre>{html.escape(runs)}</pre></details>
</html>
"""


def _row(tag: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"
