"""Says who wants an event, at a cost that follows the selectors it matches."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

from .evaluation import Attributes
from .grid import Grid
from .selectors import Selector
from .sieve import Sieve
from .tables import forget

T = TypeVar("T", bound=Hashable)

_FEW = 16  # up to this many selectors, trying each is about as fast as the sieve
_SHORT = 16  # a run of fewer events is not worth a grid
_MAX_REMEMBERED = 1024


class _Entry(Generic[T]):
    """One selector, ready to test, and how many times each value was added under it."""

    __slots__ = ("condition", "fits_subject", "steps", "values")

    def __init__(self, selector: Selector) -> None:
        self.fits_subject = selector.pattern.matches
        self.condition = selector.filter.condition if selector.filter else None
        self.steps = 1 + selector.effort.steps
        self.values: dict[T, int] = {}


class Index(Generic[T]):
    """A multiset of (selector, value) pairs."""

    def __init__(self) -> None:
        self.steps = 0  # of evaluation that all matching so far has taken, at most
        self._entries: dict[Selector, _Entry[T]] = {}
        self._sieve: Sieve[_Entry[T]] = Sieve()
        self._few: tuple[_Entry[T], ...] | None = ()
        self._few_steps = 0
        self._size = 0
        self._remembered: dict[Hashable, Collection[T]] = {}  # matches, by a key of the grid

    def __len__(self) -> int:
        return self._size

    def add(self, selector: Selector, value: T) -> None:
        """A pair that is added twice stays until it is removed twice."""
        entry = self._entries.get(selector) or _Entry(selector)
        is_new = not entry.values
        entry.values[value] = entry.values.get(value, 0) + 1
        self._size += 1
        self._remembered.clear()
        if is_new:
            self._entries[selector] = entry
            self._sieve.add(selector, entry)
            self._choose_method()

    def remove(self, selector: Selector, value: T) -> None:
        """Raises `KeyError`, and changes nothing, if the pair is not here."""
        entry = self._entries[selector]
        entry.values[value] -= 1
        self._size -= 1
        self._remembered.clear()
        if not entry.values[value]:
            forget(entry.values, value)
        if not entry.values:
            forget(self._entries, selector)
            self._sieve.remove(selector, entry)
            self._choose_method()

    def match(self, subject: str, attributes: Attributes) -> Collection[T]:
        """The values of the selectors that match, each once. Later changes do not affect it."""
        found: dict[T, int] = {}
        if self._few is not None:
            self.steps += self._few_steps
            for entry in self._few:
                if entry.fits_subject(subject) and (
                    entry.condition is None or entry.condition(attributes)
                ):
                    found |= entry.values
        else:
            for entry in dict.fromkeys(self._sieve.candidates(subject, attributes)):
                self.steps += entry.steps
                if entry.condition is None or entry.condition(attributes):
                    found |= entry.values
        return found.keys()

    def match_all(
        self, subjects: Sequence[str], attributes: Sequence[dict[str, Any]]
    ) -> Mapping[T, Sequence[int]]:
        """For each value, the positions of the events that it matches, in order."""
        if len(subjects) == 1:
            return dict.fromkeys(self.match(subjects[0], attributes[0]), (0,))
        if len(subjects) < _SHORT or not self._grid:
            return _positions(map(self.match, subjects, attributes))
        keys, known = self._grid.keys(subjects, attributes), self._remembered
        if len(known) > _MAX_REMEMBERED:
            known.clear()
        samples = dict(zip(keys, range(len(keys)), strict=True))
        for key, at in samples.items():
            if key not in known:
                known[key] = tuple(self.match(subjects[at], attributes[at]))
        if len(samples) == 1:
            return dict.fromkeys(known[keys[0]], range(len(keys)))
        return _positions(map(known.__getitem__, keys))

    @cached_property
    def _grid(self) -> Grid | None:
        return Grid.of(self._entries)

    def _choose_method(self) -> None:
        vars(self).pop("_grid", None)
        self._few = tuple(self._entries.values()) if len(self._entries) <= _FEW else None
        self._few_steps = sum(entry.steps for entry in self._few or ())


def _positions(matches: Iterable[Collection[T]]) -> Mapping[T, Sequence[int]]:
    positions: defaultdict[T, list[int]] = defaultdict(list)
    for at, values in enumerate(matches):
        if values:
            for value in values:
                positions[value].append(at)
    return positions
