import pytest

from ringway.network.home import Profile
from ringway_tools.bench.scratch_swarm import tracebacks
from ringway_tools.bench.soak.leaks import MIN_DURATION, judge
from ringway_tools.swarm.plan import log_file


@pytest.mark.parametrize(
    ("shape", "level"),
    [
        pytest.param(lambda n: 60 + min(n, 30), True, id="a cache that fills"),
        pytest.param(lambda n: 200 if n % 7 == 0 and n > 60 else 60, True, id="bursts"),
        pytest.param(lambda n: 60 + n / 25, False, id="a slow leak"),
        pytest.param(lambda n: 60 + 5 * (n > 65), False, id="a late step"),
    ],
)
def test_a_gauge_is_level_unless_its_last_third_is_higher(shape, level):
    samples = [shape(n) for n in range(90)]
    assert judge("memory_mb", samples, MIN_DURATION)["level"] is level
    assert judge("memory_mb", samples, MIN_DURATION - 1)["level"] is None


def test_tracebacks_are_picked_out_of_a_swarms_log(tmp_path):
    traceback = 'Traceback (most recent call last):\n  File "a.py", line 1\n    b()\nKeyError: 2'
    profile = Profile("bench", tmp_path)
    log_file(profile).write_text(f"a handler failed\n{traceback}\nstarted peer\n" * 2)
    assert tracebacks(profile) == [traceback] * 2
