import pytest

from ringway.pubsub.subscribe import queue
from ringway_overlay.limits import handshakes, lease_memory, tenants
from ringway_overlay.link import cache
from ringway_overlay.rpc import stream
from ringway_tools.lab.experiment import Setup, run
from ringway_tools.lab.flood import calls, pubsub
from ringway_tools.lab.flood.experiment import FLOOD_KINDS, Flood
from tests.seeds import shifted

MB = 1 << 20


@pytest.fixture
def small_limits(monkeypatch):
    for module, name, value in [
        (tenants, "SHARE", 4 * MB),
        (tenants, "WORK_RATE", 0.02),
        (tenants, "WORK_BURST", 0.05),
        (tenants, "REFUSAL_BURST", 500),
        (handshakes, "TOTAL_TIME", 0.2),
        (cache, "MAX_PER_TENANT", 50),
        (stream, "MAX_ITEMS", 70_000),
        (lease_memory, "SHARE", MB),
        (queue, "OVERFLOW", MB),
        (queue, "CAPACITY", MB),
        (calls, "MAX_MESSAGE", MB),
        (pubsub, "MAX_DATA", MB),
    ]:
        monkeypatch.setattr(module, name, value)


@pytest.mark.parametrize("kind", FLOOD_KINDS)
def test_a_flooded_host_serves_honest_clients_in_bounded_memory(small_limits, kind):
    # These two send a few large requests, which take several round trips to reach a limit.
    duration = 3 if kind in ("relays", "feeds") else 1
    flood = Flood(kind, handshakes=4000, times=100 if kind == "filters" else 20, duration=duration)
    row = run(Setup("sim", "chord", {}, 1, shifted(1)), flood)
    assert (row["success"], row["first_errors"]) == (1, [])
    assert row["p99_ms"] < 2 * row["quiet_p99_ms"]
    assert row["growth_mb"] < 15
    assert row["throttled"] > 0
    assert kind == "handshakes" or row["times_limit"] >= 0.9 * flood.times
