import pytest
import trio

from ringway_overlay.errors import Denied, Unavailable
from ringway_overlay.tasks import Backoff, EndpointClosed, jittered, retry
from ringway_overlay.world.replay import simulate


async def pauses(world):
    backoff, taken = Backoff(world.random, 1, 8), []
    for _ in range(6):
        began = trio.current_time()
        await backoff.wait()
        taken.append(trio.current_time() - began)
    return taken


def test_pauses_double_up_to_the_longest():
    for seed in range(20):
        for pause, interval in zip(simulate(pauses, seed), [1, 2, 4, 8, 8, 8], strict=True):
            assert interval / 2 <= pause <= interval


def test_pauses_replay_from_the_seed():
    assert simulate(pauses, 1) == simulate(pauses, 1) != simulate(pauses, 2)


def test_retries_are_spread_over_the_upper_half_of_their_interval():
    async def main(world):
        return {int(jittered(world.random, 10)) for _ in range(500)}

    assert simulate(main) == {5, 6, 7, 8, 9}


def retried(*outcomes):
    outcomes = iter(outcomes)

    async def attempt():
        if isinstance(outcome := next(outcomes, Unavailable("still away")), Exception):
            raise outcome
        return outcome

    return simulate(lambda world: retry(world.random, attempt, 5, "no luck"))


def test_an_attempt_is_repeated_while_it_is_unavailable():
    assert retried(Unavailable(), Unavailable(), "there") == "there"


def test_a_retry_that_runs_out_of_time_names_the_last_cause():
    with pytest.raises(Unavailable, match=r"no luck within 5 s \(still away\)"):
        retried(Unavailable("away"))


@pytest.mark.parametrize("error", [Denied, EndpointClosed])
def test_an_error_that_will_not_pass_is_not_retried(error):
    with pytest.raises(error):
        retried(error(), "there")
