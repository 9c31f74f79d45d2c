import pytest

from .support import open_harness


@pytest.fixture(scope="package")
def harness():
    with open_harness(3) as harness:
        yield harness


@pytest.fixture(scope="package")
def site(harness):
    return harness.site(harness.client(), names=["Proxy.example"])


@pytest.fixture(autouse=True)
def no_route_raises(caplog):
    yield
    assert [each for each in caplog.get_records("call") if each.name == "ringway.web"] == []
