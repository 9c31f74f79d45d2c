"""`ringway bench match`."""

import click

from ringway_tools.bench.match import measure
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.options import json_option, sizes_up_to
from ringway_tools.rows import Row

_COLUMNS = {
    "subscriptions": "SUBSCRIPTIONS",
    "matches_per_event": "MATCHES",
    "index_us": "INDEX µs",
    "scan_us": "SCAN µs",
    "speedup": "SPEEDUP",
    "add_us": "ADD µs",
    "remove_us": "REMOVE µs",
}
_MOST_SUBSCRIPTIONS = 1_000_000


@click.command(context_settings={"show_default": True})
@click.option(
    "--subscriptions",
    "sizes",
    type=sizes_up_to(_MOST_SUBSCRIPTIONS),
    default="10000,100000",
    metavar="N[,N...]",
)
@click.option("--seed", type=int, default=1, metavar="S")
@json_option
def match(sizes: list[int], seed: int, json: bool) -> None:
    """Time the matching index, against trying every subscription's filter in turn."""
    rows: list[Row] = []
    for size in sizes:
        with terminal.progress(terminal.count(size, "subscription")):
            row: Row = measure(size, seed=seed)
        rows.append(row)
        row["slowdown"] = round(row["index_us"] / rows[0]["index_us"], 2)
        if json:
            terminal.show_json(row)
    if not json:
        lines = ([f"{row[key]:,}" for key in _COLUMNS] for row in rows)
        terminal.show_table(list(_COLUMNS.values()), lines)
        if len(rows) > 1:
            terminal.show(
                f"\nAn event takes {rows[-1]['slowdown']} times as long with {sizes[-1]:,} "
                f"subscriptions as with {sizes[0]:,}."
            )
