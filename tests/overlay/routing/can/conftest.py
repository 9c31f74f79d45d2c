import pytest

from ringway_overlay.routing import registry


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(registry._BUILT_IN, "can", "ringway_overlay.routing.can:Can")
