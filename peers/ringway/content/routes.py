"""Where a sieve files a selector.

A route spells out what an event must have: the pattern's tokens, `END_OF_SUBJECT`, and then for
each attribute the keys of its path and either one value or `IN_RANGE`. The ranges themselves make
up the route's box. So `trades.* where venue = 'X' AND at.price > 5` is filed under

    trades, *, END_OF_SUBJECT, at, price, IN_RANGE, venue, 'X'    with the box (> 5,)

Attributes are sorted, so the order of conjuncts does not matter. A selector has a route for each
of its regions, and for each value of an `IN` list. Every event that matches it follows one of them.
"""

from collections.abc import Iterator
from enum import IntEnum
from itertools import product
from typing import Final, NamedTuple, TypeAlias

from . import ranges
from .boxes import Box
from .ranges import Point, Ranges
from .regions import Region
from .selectors import Selector
from .syntax import Key, Path, path_order

MAX_ATTRIBUTES = 8
MAX_COMBINATIONS = 32


class Mark(IntEnum):
    END_OF_SUBJECT = -2  # no key is below -1
    IN_RANGE = -3


END_OF_SUBJECT: Final = Mark.END_OF_SUBJECT
IN_RANGE: Final = Mark.IN_RANGE

Step: TypeAlias = Key | Point | Mark


class Route(NamedTuple):
    steps: tuple[Step, ...]
    box: Box


def routes_of(selector: Selector) -> list[Route]:
    """The routes of `selector`, each once. They are the same every time."""
    start: tuple[Step, ...] = (*selector.pattern.tokens, END_OF_SUBJECT)
    regions = selector.effective_filter.regions
    return list(dict.fromkeys(route for region in regions for route in _routes(start, region)))


def _routes(start: tuple[Step, ...], region: Region) -> Iterator[Route]:
    bounds = _few_combinations(_worth_filing(region))
    # Lists come last, so that the routes for their values share all that comes before.
    paths = sorted(bounds, key=lambda path: (len(bounds[path]) > 1, path_order(path)))
    for pieces in product(*(bounds[path] for path in paths)):
        steps, box = list(start), []
        for path, piece in zip(paths, pieces, strict=True):
            if ranges.is_single(piece):
                steps += *path, piece[0]
            else:
                steps += *path, IN_RANGE
                box.append(piece)
        yield Route(tuple(steps), tuple(box))


def _worth_filing(region: Region) -> dict[Path, Ranges]:
    """Bounds that demand a value, since a sieve looks only at what an event has."""
    demanding = [
        (path, values)
        for path, values in region.bounds.items()
        if values not in (ranges.OPAQUE, ranges.STRINGS_AND_INSTANTS)  # the keys below imply these
        and not ranges.overlap(ranges.NULL, values)
    ]
    if len(demanding) > MAX_ATTRIBUTES:
        demanding.sort(key=lambda bound: not ranges.is_single(bound[1][0]))  # equalities first
    return dict(demanding[:MAX_ATTRIBUTES])


def _few_combinations(bounds: dict[Path, Ranges]) -> dict[Path, Ranges]:
    """Keeps the longest list whole. One that would multiply it too far becomes a single range."""
    kept, combinations = {}, 1
    for path, values in sorted(bounds.items(), key=lambda bound: -len(bound[1])):
        if combinations == 1 or combinations * len(values) <= MAX_COMBINATIONS:
            combinations *= len(values)
            kept[path] = values
        else:
            kept[path] = ((values[0][0], values[-1][1]),)
    return kept
