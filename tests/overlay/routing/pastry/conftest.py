import pytest

from ringway_overlay.routing import registry


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(registry._BUILT_IN, "pastry", "ringway_overlay.routing.pastry:Pastry")
