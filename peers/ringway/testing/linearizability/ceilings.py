"""Seeing at once that an order has gone too far for some operation that is still to be placed.

Several quantities of a bucket only rise. An operation's output puts a ceiling on some of them: a
read of a key at revision 7 must come before the key's next write, and a call that was accepted with
fence 3 before any with fence 4. Without this, the search would learn of such a mistake only at the
operation's return, and first try every order of all that lies between.
"""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from ringway.table.errors import Changed, LockLost
from ringway.testing.linearizability.calls import number_in
from ringway.testing.linearizability.search import Operation
from ringway.testing.linearizability.watches import revision_returned

# The bucket's revision, a key's revision, a lock's highest fence, or a counter's total.
Quantity = tuple[Literal["bucket", "key", "fence", "total"], str]


class Ceilings:
    def __init__(self, operations: Sequence[Operation]) -> None:
        known = sorted((each for each in operations if each.is_known), key=lambda o: o.called)
        self._ceilings = {each: dict(_ceilings_of(each)) for each in known}
        self._bounding: dict[Quantity, list[Operation]] = defaultdict(list)  # by their calls
        for operation, ceilings in self._ceilings.items():
            for quantity in ceilings:
                self._bounding[quantity].append(operation)
        self._lowest = {quantity: self._lowest_from_each(quantity) for quantity in self._bounding}

    def _lowest_from_each(self, quantity: Quantity) -> list[Operation]:
        def lower(one: Operation, other: Operation) -> Operation:
            return min(one, other, key=lambda operation: self._ceilings[operation][quantity])

        return list(itertools.accumulate(reversed(self._bounding[quantity]), lower))[::-1]

    def exceeded(
        self, quantity: Quantity, level: float, ready: Sequence[Operation]
    ) -> Operation | None:
        """An operation, ready or yet to be called, for which the quantity is already too high."""
        bounding = self._bounding.get(quantity, [])
        later = bisect.bisect(bounding, ready[0].returned, key=lambda operation: operation.called)
        for operation in [*ready, *self._lowest.get(quantity, [])[later : later + 1]]:
            if self._ceilings[operation].get(quantity, level) < level:
                return operation
        return None


def _ceilings_of(operation: Operation) -> Iterator[tuple[Quantity, int]]:
    call, output = operation.input, operation.output
    if isinstance(output, LockLost):
        return
    if call.token:
        yield ("fence", call.token.lock), call.token.fence
    if isinstance(output, Changed):
        if output.revision:
            yield ("key", output.key), output.revision
        return
    yield from ((("key", key), revision) for key, revision in call.conditions.items() if revision)
    if (returned := revision_returned(operation)) is not None:
        yield ("bucket", ""), returned
    elif call.method == "add":
        yield ("total", call.key), output - call.amount
    elif call.method in ("get", "list"):
        for key, value, revision in output:
            yield ("key", key), revision
            if (total := number_in(value)) is not None:
                yield ("total", key), total
