"""`ringway bench interfaces`."""

import itertools
from collections.abc import Callable, Collection

import click

from ringway_tools.bench.interfaces.features import FEATURES
from ringway_tools.bench.interfaces.run import INTERFACES, Plan, measure
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.options import json_option
from ringway_tools.cli.common.running import run
from ringway_tools.rows import Row


def _some_of(names: Collection[str]) -> Callable[[str], list[str]]:
    """A word of a name stands for all the names that have it, as `put` does for three."""

    def choose(text: str) -> list[str]:
        chosen = set[str]()
        for word in text.split(","):
            if not (found := {n for n in names if word in ("all", n, *n.split("-"))}):
                raise ValueError(f"{word!r} is none of {', '.join(names)}")
            chosen |= found
        return [name for name in names if name in chosen]

    return choose


@click.command(context_settings={"show_default": True})
@click.option(
    "--feature",
    "features",
    type=_some_of(FEATURES),
    default="all",
    metavar="F[,F...]",
    help=f"Any of {', '.join(FEATURES)}; or one word of such a name.",
)
@click.option(
    "--interface",
    "names",
    type=_some_of(INTERFACES),
    default="all",
    metavar="I[,I...]",
    help=f"Any of {', '.join(INTERFACES)}.",
)
@click.option(
    "--size", "sizes", type=_some_of(("small", "large")), default="all", metavar="small|large"
)
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    default=0.3,
    metavar="S",
    help="Of rounds, for each cell of the table.",
)
@click.option("--seed", type=int, default=1, metavar="S", help="For the inputs.")
@json_option
def interfaces(
    features: list[str], names: list[str], sizes: list[str], seconds: float, seed: int, json: bool
) -> None:
    """Time every feature through every interface, small and large, and check each answer.

    Three hosts run on loopback UDP, each in a process of its own. Nothing is left behind.
    """
    cells: list[Row] = []

    def take(cell: Row) -> None:
        cells.append(cell)
        if json:
            terminal.show_json(cell)

    try:
        with terminal.progress("starting") as report:
            run(measure, Plan(features, sizes, names, seconds, seed), report, take)
    finally:
        if cells and not json:
            rows = itertools.groupby(cells, lambda cell: (cell["feature"], cell["size"]))
            header = "FEATURE", "SIZE", *(f"{name.upper()} ms" for name in names)
            terminal.show_table(header, (_line(list(row), names) for _, row in rows))
    if not cells:
        raise click.UsageError("none of those features has that size, through those interfaces")


def _line(cells: list[Row], names: list[str]) -> list[str]:
    medians = {cell["interface"]: f"{cell['p50_ms']:,g}" for cell in cells}
    size = terminal.count(cells[0]["count"], cells[0]["unit"])
    return [cells[0]["feature"], size, *(medians.get(name, "-") for name in names)]
