"""A set of integers that is cheap while they are mostly consecutive."""

from bisect import bisect_left, bisect_right


class RangeSet:
    """Integers kept as sorted, disjoint ranges, so that its size follows the number of gaps."""

    __slots__ = ("_edges",)

    def __init__(self) -> None:
        self._edges: list[int] = []  # start, stop, start, stop...: ascending, half-open

    def add(self, start: int, stop: int) -> None:
        edges = self._edges
        if edges and edges[-1] == start:
            edges[-1] = stop
        elif start < stop:
            low, high = bisect_left(edges, start), bisect_right(edges, stop)
            edges[low:high] = [start] * (low % 2 == 0) + [stop] * (high % 2 == 0)

    def __contains__(self, number: int) -> bool:
        return bisect_right(self._edges, number) % 2 == 1

    def __len__(self) -> int:
        """The number of separate ranges."""
        return len(self._edges) // 2

    @property
    def prefix(self) -> int:
        """The lowest number, from zero, that is missing."""
        return self._edges[1] if self._edges and self._edges[0] == 0 else 0

    def missing(self, start: int, stop: int) -> list[tuple[int, int]]:
        """The ranges from `start` to `stop` that are not in the set."""
        low, high = bisect_right(self._edges, start), bisect_left(self._edges, stop)
        bounds = [start, *self._edges[low:high], stop][low % 2 :]
        return list(zip(bounds[::2], bounds[1::2], strict=False)) if start < stop else []

    def highest_edges(self, count: int) -> list[int]:
        """The highest ranges from the top down: stop, start, stop, start..."""
        return self._edges[: -2 * count - 1 : -1]

    def drop_lowest(self) -> int:
        """Forget the lowest range, and return where it stopped."""
        stop = self._edges[1]
        del self._edges[:2]
        return stop
