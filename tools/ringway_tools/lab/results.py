"""Results, with the runs that differ only by seed taken together."""

import csv
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ringway_tools.lab.numbers import margin
from ringway_tools.lab.setup import Row


@dataclass(frozen=True)
class Group:
    runs: list[Row]

    def __getitem__(self, column: str) -> object:
        """An input, which all the runs share."""
        return self.runs[0][column]

    def estimate(self, figure: str) -> tuple[float, float | None] | None:
        """The mean over the seeds and, if there are several, its 95% margin."""
        values = [run[figure] for run in self.runs if run.get(figure) is not None]
        if not values:
            return None
        several = len(values) > 1 and math.inf not in values
        return statistics.fmean(values), margin(values) if several else None

    def rows(self, figures: Sequence[str]) -> list[Row]:
        """Each run, with the confidence intervals of the whole group."""
        intervals = {}
        for figure in figures:
            middle, spread = self.estimate(figure) or (0, None)
            if spread is not None:
                intervals[figure] = [round(middle - spread, 6), round(middle + spread, 6)]
        return [run | {"ci95": intervals} if intervals else run for run in self.runs]

    def cell(self, figure: str) -> str:
        if not (estimate := self.estimate(figure)):
            return "-"
        middle, spread = estimate
        if middle == math.inf:
            return "never"
        form = ".2%" if figure in SHARES else ",.0f" if middle >= 100 else ".2f"
        # Only a perfect score may read as one.
        text = format(min(middle, 0.9999) if figure in SHARES and middle < 1 else middle, form)
        return text if spread is None else f"{text} ±{spread:{form}}"


SHARES = ("correct", "prompt_joins", "cpu_share")


def as_table(groups: Sequence[Group], axis: str, figures: Sequence[str]) -> list[list[str]]:
    """A header and a line for each group."""
    inputs = list(dict.fromkeys(["overlay", "peers", axis]))
    shown = [figure for figure in figures if any(group.estimate(figure) for group in groups)]
    lines = [
        [*(_plain(group[name]) for name in inputs), str(len(group.runs)), *map(group.cell, shown)]
        for group in groups
    ]
    return [[*inputs, "seeds", *shown], *lines]


def write_csv(path: Path, groups: Sequence[Group]) -> None:
    runs = [run for group in groups for run in group.runs]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for run in runs for name in run)))
        writer.writeheader()
        writer.writerows({name: _plain(value) for name, value in run.items()} for run in runs)


def _plain(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(f"{name}={each}" for name, each in value.items())
    if isinstance(value, list):
        return " ".join(map(str, value))
    return "" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)
