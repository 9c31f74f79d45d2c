import pytest

from ringway_tools.lab.costs.anti_entropy import AntiEntropy
from ringway_tools.lab.costs.tokens import Tokens
from ringway_tools.lab.experiment import Setup, run
from tests.seeds import shifted


@pytest.mark.parametrize("everywhere", [False, True])
def test_anti_entropy_costs_follow_the_differences(everywhere):
    row = run(Setup("sim", "chord", {}, 2, shifted(1)), AntiEntropy(600, 100, 100, everywhere))
    assert row["equal_bytes"] < 1000
    assert row["written_bytes"] < row["pull_bytes"] < 2 * row["written_bytes"]
    assert row["written_bytes"] < row["push_bytes"] < 2 * row["written_bytes"]


def test_a_token_outlasts_its_clients_and_the_restarts_of_all_hosts():
    row = run(Setup("sim", "chord", {}, 4, shifted(1)), Tokens(writes=12, clients=4, restarts=3))
    assert 100 < row["token_bytes"] < 500
