"""The pure core: random schedules, and the hosts' verdicts on suspicions."""

import pytest

from ringway.groups.core.messages import Roster, Seat
from ringway.groups.core.views import ANSWER_TIMEOUT, BROKEN_PATH_TIMEOUT, Views
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from tests.seeds import shifted

from .planted import IN_THE_CORE
from .schedules import Schedule


def test_random_schedules_keep_every_promise():
    for seed in range(shifted(1) * 100, shifted(1) * 100 + 100):
        assert Schedule(seed).run() == [], seed


@pytest.mark.parametrize("plant", IN_THE_CORE, ids=lambda plant: plant.__name__)
def test_the_schedules_catch_a_planted_bug(plant, monkeypatch):
    plant(monkeypatch)
    kinds = (kind for seed in range(500) for kind, _ in Schedule(seed).run())
    assert IN_THE_CORE[plant] in kinds


@pytest.mark.parametrize(
    ("suspicions", "silent", "removed"),
    [
        ({"a": "bc"}, "bc", "bc"),  # the accused have crashed
        ({"a": "bcd"}, "", "a"),  # the accuser is deaf
        ({"d": "a", "a": "b"}, "", "a"),  # a member has lost both its neighbours
        ({"a": "b", "b": "a"}, "", "b"),  # one path is broken, and the younger goes
        ({"a": "b", "d": "a"}, "a", "a"),  # the accuser has died since
    ],
)
def test_the_member_that_is_at_fault_is_removed(suspicions, silent, removed):
    tokens = [name.encode() for name in "abcd"]
    views = Views(Roster(), {})
    for number, token in enumerate(tokens):
        views.join(Seat(token, Contact(Id(number), ()), "", has_state=False), None, 0)
    views.review(0, 0)
    views.report(b"a", 1, [0])

    def heartbeats(names, now):
        for name in names:
            views.renew(name.encode(), [each.encode() for each in suspicions.get(name, "")], now)
        views.review(now, 0)

    heartbeats("", 0)
    heartbeats(suspicions, 1)
    heartbeats([name for name in "abcd" if name not in silent], 2)
    for now in (1 + ANSWER_TIMEOUT, 1 + BROKEN_PATH_TIMEOUT):
        views.review(now, 0)
    assert b"".join(views.roster.removed) == removed.encode()
