"""How every pub/sub experiment ends: a last flush, and the checker's verdict as figures."""

from collections import Counter
from collections.abc import Iterable, Sequence

import trio

from ringway.testing import Deliveries, Verdict
from ringway.testing.deliveries import FAULTS, Participant
from ringway_overlay.tasks import for_each
from ringway_tools.lab import checker
from ringway_tools.lab.stats import percentile
from ringway_tools.lab.view import Figure
from ringway_tools.rows import Row

_DUPLICATE_WAIT = 0.5  # for stray repeats to show

CHECKS = tuple(
    Figure(key, label, "count", plotted=False)
    for key, label in [
        ("expected", "Deliveries expected"),
        ("delivered", "Deliveries made"),
        ("lost", "Lost"),
        ("repeated", "Repeated"),
        ("out_of_order", "Out of order"),
        ("missed", "Missed"),
        ("unwanted", "Unwanted"),
        ("late", "Later than their flush"),
        ("errors", "Calls that raised"),
    ]
)


class PubsubChecker:
    """The checker, and a watch on `flush`. If `strict`, a call that raises is a violation too."""

    def __init__(self, *, strict: bool) -> None:
        self.deliveries = Deliveries()
        self._strict = strict
        self._checker = checker.Checker()

    async def flush(self, publisher: Participant) -> float:
        """Return how long it took."""
        began = trio.current_time()
        with self._checker.attempt(f"a flush of {publisher.id.short}"):
            await self.deliveries.flush(publisher)
        return trio.current_time() - began

    async def conclude(self, publishers: Iterable[Participant]) -> tuple[Verdict, Row]:
        await for_each(publishers, self.flush)
        await trio.sleep(_DUPLICATE_WAIT)
        verdict, errors = self.deliveries.verdict(), self.deliveries.errors
        self._checker.note_all(verdict.faults)
        self._checker.count_errors(errors, are_faults=self._strict)
        return verdict, {
            "published": self.deliveries.published,
            "expected": verdict.expected,
            "delivered": verdict.delivered,
            **{kind: verdict.count(kind) for kind in FAULTS},
            "missed_after_crash": verdict.missed_after_crash,
            "errors_by_call": dict(Counter(call for call, _ in errors.elements())),
            **self._checker.conclude(),
        }


def in_ms(timings: Iterable[tuple[float, float]]) -> list[float]:
    return [1000 * (received - published) for published, received in timings]


def latencies(ms: Sequence[float], prefix: str = "") -> Row:
    ranks = {"p50_ms": 50, "p99_ms": 99, "max_ms": 100}
    return {prefix + name: percentile(ms, rank) for name, rank in ranks.items()}
