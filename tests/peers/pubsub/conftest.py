import pytest

from ringway.pubsub import log
from ringway.pubsub.fanout import backlog
from ringway.pubsub.subscribe import queue


@pytest.fixture
def small_buffers(monkeypatch):
    """Room for about 200 events of a kilobyte, all the way from a publisher to a reader."""
    monkeypatch.setattr(log, "CAPACITY", 128 << 10)
    monkeypatch.setattr(backlog, "WINDOW", 32 << 10)
    monkeypatch.setattr(queue, "CAPACITY", 32 << 10)
