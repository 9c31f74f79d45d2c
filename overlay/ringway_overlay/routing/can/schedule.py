"""When to greet whom, that is, exchange zones: on news, partners often, and others rarely. Pure."""

from collections.abc import Iterator

from ringway_overlay.identity import Id
from ringway_overlay.link.contact import Contact
from ringway_overlay.routing.can.table import ZoneTable

# Partners greet after this part of the time for which nothing had changed, within these seconds.
_INTERVAL_FRACTION, _SHORTEST_INTERVAL, _LONGEST_INTERVAL = 1 / 8, 2.0, 6.0
_INTERVALS_FOR_OTHERS = 30  # between greetings of other neighbours, in case news was lost
_STAGGER_DELAY = 1.0  # one greeting serves both hosts, so one of the two waits so much longer


class UpdateSchedule:
    """Iterates over the greetings to come, each with its time."""

    def __init__(self, table: ZoneTable) -> None:
        self._table = table
        self._due: dict[Id, tuple[float, Contact]] = {}
        self._greeted: dict[Id, float] = {}  # of each neighbour
        self._changed = 0.0

    def add(self, host: Contact, when: float) -> None:
        if host.id not in self._due or when < self._due[host.id][0]:
            self._due[host.id] = when, host

    def strike(self, host: Id, now: float) -> None:
        """The host has been greeted, or has greeted us, or is dead."""
        self._due.pop(host, None)
        if host in self._greeted:
            self._greeted[host] = now

    def note_change(self, now: float) -> None:
        self._changed = now
        self._greeted = {id: self._greeted.get(id, now) for id in self._table.neighbours}

    def __iter__(self) -> Iterator[tuple[float, Contact]]:
        yield from self._due.values()
        # Other traffic is no substitute: it may come from a new run, which has another zone.
        for host in self._table.partners():
            yield self._after(1, host.id), host
        for host in self._table.neighbours.values():
            yield self._after(_INTERVALS_FOR_OTHERS, host.id), host

    def _after(self, periods: int, host: Id) -> float:
        greeted = self._greeted[host]
        period = min(
            max((greeted - self._changed) * _INTERVAL_FRACTION, _SHORTEST_INTERVAL),
            _LONGEST_INTERVAL,
        )
        return greeted + periods * period + _STAGGER_DELAY * (host < self._table.me.id)
