import subprocess
import sys
from pathlib import Path

import pytest

from tests.end_to_end.conftest import TIMEOUT

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
OUTPUTS = {
    "sensor_alerts.py": "sensors.attic is already at 41\nsensors.kitchen is now at 38\n",
    "work_queue.py": "done: [(1, 12.0), (2, 6.0), (3, 4.0), (4, 3.0)]\ngave up on: {'n': 0}\n",
    "shared_configuration.py": "{'web/theme': 'light'}\n{'web/theme': 'dark'}\n",
}


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_an_example_runs_on_the_current_network(in_swarm, name):
    done = subprocess.run(
        [sys.executable, EXAMPLES / name],
        env=in_swarm.environment,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    assert (done.stdout, done.stderr) == (OUTPUTS[name], "")
