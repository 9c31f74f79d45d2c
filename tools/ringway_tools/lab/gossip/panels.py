"""The plot of `lab gossip`: a colour for each variant."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ringway_tools.lab.plot import COLOURS
from ringway_tools.rows import Row

DEFAULT = "default"

Groups = Sequence[Sequence[Row]]  # each is the runs of one case, which differ only by seed


def residue(panel: Any, groups: Groups) -> None:
    """A case that missed nobody has no place on a logarithmic scale, and sits on the floor."""
    largest = _largest(groups)
    first = largest[0][0]
    floor = 0.3 / (first["peers"] * first["rumours"] * len(largest[0]))
    for name, colour, cases in _by_variant(largest):
        for runs in cases:
            traffic, missed = _mean(runs, "traffic"), _mean(runs, "residue")
            marker = "v" if not missed else "*" if name == DEFAULT else "o"
            panel.plot(traffic, missed or floor, marker, color=colour, markersize=7, alpha=0.85)
        panel.plot([], [], "*" if name == DEFAULT else "o", color=colour, label=name)
    panel.plot([0, -math.log(floor)], [1, floor], "--", color="grey", label="exp(-traffic)")
    panel.set(xlabel="Traffic (tellings a host)", ylabel="Residue", yscale="log")
    panel.minorticks_off()
    panel.set_title(
        f"{first['peers']:,} hosts; \N{BLACK DOWN-POINTING TRIANGLE} none missed", fontsize="medium"
    )


def delay(panel: Any, groups: Groups) -> None:
    largest = _largest(groups)
    for name, colour, cases in _by_variant(largest):
        if name != DEFAULT:
            _draw_delays(panel, cases, "k", colour)
    panel.set(xlabel="k", ylabel="Delay (rounds)", ylim=(0, None))
    panel.set_xticks(sorted({runs[0]["k"] for runs in largest if runs[0]["variant"] != DEFAULT}))
    panel.set_title(f"{largest[0][0]['peers']:,} hosts; last solid, mean dotted", fontsize="medium")


def growth(panel: Any, groups: Groups) -> None:
    k = max(runs[0]["k"] for runs in groups if runs[0]["variant"] != DEFAULT)
    for name, colour, cases in _by_variant(groups):
        if name != DEFAULT:
            _draw_delays(panel, [runs for runs in cases if runs[0]["k"] == k], "peers", colour)
    sizes = sorted({runs[0]["peers"] for runs in groups})
    panel.set(xlabel="Hosts", ylabel="Delay (rounds)", xscale="log", ylim=(0, None))
    panel.set_xticks(sizes, [f"{size:,}" for size in sizes])
    panel.minorticks_off()
    panel.set_title(f"k = {k}; last solid, mean dotted", fontsize="medium")


def _draw_delays(panel: Any, cases: Groups, along: str, colour: str) -> None:
    """A line for each overlay."""
    for overlay in dict.fromkeys(runs[0]["overlay"] for runs in cases):
        line = [runs for runs in cases if runs[0]["overlay"] == overlay]
        line.sort(key=lambda runs: runs[0][along])
        for key, style in (("last_rounds", "-o"), ("mean_rounds", ":.")):
            places, delays = [runs[0][along] for runs in line], [_mean(runs, key) for runs in line]
            panel.plot(places, delays, style, color=colour)


def _largest(groups: Groups) -> Groups:
    hosts = max(runs[0]["peers"] for runs in groups)
    return [runs for runs in groups if runs[0]["peers"] == hosts]


def _by_variant(groups: Groups) -> Iterator[tuple[str, str, Groups]]:
    named = defaultdict(list)
    for runs in groups:
        named[runs[0]["variant"]].append(runs)
    for (name, cases), colour in zip(named.items(), itertools.cycle(COLOURS[:-1])):
        yield name, COLOURS[-1] if name == DEFAULT else colour, cases


def _mean(runs: Sequence[Row], key: str) -> float:
    return statistics.fmean([run[key] for run in runs if run[key] is not None] or [math.nan])
