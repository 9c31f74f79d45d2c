"""Seeded runs of a process group under faults, and bugs planted for them to find."""

import pytest

from ringway.memory import handle
from ringway_tools.lab import checker
from ringway_tools.lab.experiment import Setup, run
from ringway_tools.lab.groups.experiment import GroupsUnderFaults
from tests.peers.groups import planted
from tests.seeds import seeds_to_search, shifted


def trial(seed, **options):
    return run(Setup("sim", "kademlia", {}, 1, seed), GroupsUnderFaults(**options))


def test_every_promise_holds_through_six_faults():
    row = run(Setup("sim", "kademlia", {}, 3, shifted(1)), GroupsUnderFaults())
    assert row["faults"] == []
    assert len(row["struck"]) == 6
    assert min(row["views"], row["audits"]) > 1


@pytest.mark.parametrize(
    ("bug", "violations", "kinds"),
    [
        (planted.a_batch_is_reversed, {"fifo"}, "sequencer"),
        (planted.vector_clocks_are_ignored, {"causal"}, "two-senders"),
        (planted.turns_are_ignored, {"total"}, "mid-send"),
        (planted.messages_in_flight_are_not_recorded, {"cut", "money"}, "mid-send"),
        (planted.the_state_is_taken_too_soon, {"state"}, "mid-send"),
        (planted.a_view_is_given_twice, {"view"}, "mid-send"),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_a_planted_bug_is_caught(monkeypatch, bug, violations, kinds):
    bug(monkeypatch)
    monkeypatch.setattr(checker, "_HANG_TIMEOUT", 10)  # since the members may never agree
    rows = (trial(seed, operations=60, strikes=2, kinds=kinds) for seed in seeds_to_search())
    assert any(violations <= row["by_kind"].keys() for row in rows)


def test_a_memory_keeps_its_model_through_faults_and_a_weaker_one_is_caught(monkeypatch):
    row = trial(shifted(1), operations=60, strikes=2, memory="sequential")
    assert (row["faults"], row["accesses"] > 50) == ([], True)
    monkeypatch.setitem(handle._ORDERS, "sequential", "fifo")
    rows = (
        trial(seed, operations=60, strikes=0, memory="sequential") for seed in seeds_to_search()
    )
    assert any("not_sequential" in row["by_kind"] for row in rows)
