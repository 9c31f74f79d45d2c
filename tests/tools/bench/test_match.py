import json

import pytest

from ringway.content import Index
from ringway_tools.bench.match import measure
from tests.seeds import shifted


@pytest.mark.parametrize("subscriptions", [100, 400])
def test_an_event_matches_about_ten_subscriptions_at_any_size(subscriptions):
    row = json.loads(json.dumps(measure(subscriptions, seed=shifted(1))))
    assert row["subscriptions"] == subscriptions
    assert 8 < row["matches_per_event"] < 12
    assert row["speedup"] == pytest.approx(row["scan_us"] / row["index_us"], abs=0.1)


def test_an_index_that_loses_matches_gets_no_figures(monkeypatch):
    monkeypatch.setattr(Index, "match", lambda *_: [])
    with pytest.raises(AssertionError, match="disagree"):
        measure(20, seed=shifted(1))
