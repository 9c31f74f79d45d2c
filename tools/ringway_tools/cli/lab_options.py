"""What all lab commands share: which runs to make, and where their results go."""

import functools
import itertools
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click

from ringway import BadInput
from ringway_overlay.routing import DEFAULT_OVERLAY, geometry_named, geometry_names
from ringway_tools.cli import terminal
from ringway_tools.cli.options import json_option, set_option
from ringway_tools.extras import require
from ringway_tools.lab import plot, report
from ringway_tools.lab.results import Group, as_table, write_csv
from ringway_tools.lab.setup import Experiment, Setup
from ringway_tools.lab.static import can_run_static
from ringway_tools.lab.sweep import sweep

T = TypeVar("T")

_MOST_PEERS = {"udp": 2_000, "sim": 20_000, "static": 2_000_000}
_IMAGE_FORMATS = (".png", ".svg", ".pdf")


def several(parse: Callable[[str], T]) -> Callable[[str], list[T]]:
    return lambda text: list(dict.fromkeys(parse(each) for each in text.split(",")))


def _size(text: str) -> int:
    if not text.strip().isdecimal() or text.startswith("0"):
        raise ValueError(f"{text!r} is not a size; give a list like 64,256,1000")
    return int(text)


def _writable(text: str) -> Path:
    """Checked first, so that a long run is not lost to a mistyped folder."""
    path = Path(text)
    place = path if path.exists() else path.parent
    if path.is_dir() or not path.parent.is_dir() or not os.access(place, os.W_OK):
        raise ValueError(f"cannot write to {text}")
    return path


@dataclass(frozen=True)
class _Lab:
    overlay: list[str]
    peers: list[int]
    on: str
    seed: int
    seeds: int
    settings: dict[str, str]
    json: bool
    csv: Path | None
    plot: Path | None
    report: Path | None
    dask: str | None

    def conduct(self, experiments: Sequence[Experiment]) -> None:
        self._check()
        jobs = [
            (Setup(self.on, overlay, parameters, size, seed), experiment)
            for overlay, parameters in self._parameters().items()
            for size, experiment in itertools.product(self.peers, experiments)
            for seed in range(self.seed, self.seed + self.seeds)
        ]
        axis, figures = experiments[0].axis, experiments[0].figures
        groups: list[Group] = []
        try:
            with terminal.progress(f"0 of {len(jobs)} runs are done") as update:
                for done, row in enumerate(sweep(jobs, self.dask)):
                    update(f"{done + 1} of {len(jobs)} runs are done")
                    if done % self.seeds == 0:
                        groups.append(Group([]))
                    groups[-1].runs.append(row)
                    if len(groups[-1].runs) == self.seeds:
                        self._stream(groups[-1], figures)
        finally:
            # Runs take long, so those that finished outlive an error or Ctrl-C.
            if groups:
                if len(groups[-1].runs) < self.seeds:
                    self._stream(groups[-1], figures)
                self._write(groups, axis, figures)

    def _stream(self, group: Group, figures: Sequence[str]) -> None:
        if self.json:
            terminal.show(*map(terminal.as_json, group.rows(figures)))

    def _write(self, groups: list[Group], axis: str, figures: Sequence[str]) -> None:
        if not self.json:
            header, *lines = as_table(groups, axis, figures)
            terminal.show_table(header, lines)
        if self.csv:
            write_csv(self.csv, groups)
        if self.plot:
            self.plot.write_bytes(plot.draw(groups, axis, figures, self.plot.suffix[1:].lower()))
        if self.report:
            command = shlex.join(["ringway", *sys.argv[1:]])
            self.report.write_text(
                report.render(groups, axis, figures, command), "utf-8", "replace"
            )

    def _check(self) -> None:
        if max(self.peers) > _MOST_PEERS[self.on]:
            raise BadInput(f"--on {self.on} takes at most {_MOST_PEERS[self.on]:,} peers")
        if self.plot and self.plot.suffix.lower() not in _IMAGE_FORMATS:
            raise BadInput(f"--plot takes a file that ends in {', '.join(_IMAGE_FORMATS)}")
        if self.plot or self.report:
            require("matplotlib", extra="lab")

    def _overlays(self) -> list[str]:
        def can_run(name: str) -> bool:
            return self.on != "static" or can_run_static(geometry_named(name))

        if self.overlay == ["all"]:
            return list(filter(can_run, geometry_names()))
        if unable := [name for name in self.overlay if not can_run(name)]:
            raise BadInput(f"the overlay {unable[0]} cannot build its tables without a network")
        return self.overlay

    def _parameters(self) -> dict[str, dict[str, int | str]]:
        """Each overlay takes the settings that it knows. One that none knows is an error."""
        kinds = {name: geometry_named(name).parameters_type for name in self._overlays()}
        known = sorted({field for kind in kinds.values() for field in kind.__struct_fields__})
        if unknown := [name for name in self.settings if name not in known]:
            raise BadInput(f"there is no setting {unknown[0]!r}; there are {', '.join(known)}")
        given = self.settings.items()
        return {
            name: kind.parse({k: v for k, v in given if k in kind.__struct_fields__}).as_dict()
            for name, kind in kinds.items()
        }


def lab_options(*worlds: str) -> Callable[[Callable[..., Sequence[Experiment]]], Any]:
    """Make a command of a function that turns its own options into experiments."""

    def decorate(plan: Callable[..., Sequence[Experiment]]) -> Any:
        @click.option(
            "--overlay", type=several(str), default=DEFAULT_OVERLAY, metavar="O[,O...]|all"
        )
        @click.option("--peers", type=several(_size), default="64", metavar="N[,N...]")
        @click.option("--on", type=click.Choice(worlds), default="sim")
        @click.option("--seed", type=click.IntRange(0), default=1, metavar="S")
        @click.option("--seeds", type=click.IntRange(1, 10_000), default=1, metavar="N")
        @set_option
        @json_option
        @click.option("--csv", type=_writable, metavar="F", help="Write a row for each run.")
        @click.option("--plot", type=_writable, metavar="F.png", help="Or .svg, or .pdf.")
        @click.option(
            "--report", type=_writable, metavar="F.html", help="One page, with all in it."
        )
        @click.option("--dask", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
        @functools.wraps(plan)
        def command(**options: Any) -> None:
            lab = _Lab(**{name: options.pop(name) for name in _Lab.__dataclass_fields__})
            lab.conduct(plan(**options))

        return command

    return decorate
