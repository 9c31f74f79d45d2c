import gc
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from tests.seeds import SHIFT, shift_hypothesis

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
if SHIFT:
    shift_hypothesis()


def pytest_configure():
    """`nohup` and a shell's `&` ignore these, as would every command that a test then signals."""
    for name in ("SIGHUP", "SIGINT", "SIGQUIT"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)


def pytest_report_header():
    return f"seeds: shifted by RINGWAY_TEST_SEED={SHIFT}"


def pytest_collection_finish():
    """Simulations make much garbage, and looking for it should not walk the whole suite."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def public_data():
    """Public data sets and test vectors, kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return folder


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """No test sees the user's networks, or another test's."""
    monkeypatch.setenv("RINGWAY_HOME", str(tmp_path_factory.mktemp("user") / "home"))
    monkeypatch.delenv("RINGWAY_TICKET", raising=False)
    monkeypatch.delenv("RINGWAY_NETWORK", raising=False)
