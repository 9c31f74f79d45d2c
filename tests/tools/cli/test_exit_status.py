import errno

import pytest

from ringway_tools.cli.common.exit_status import explain


@pytest.mark.parametrize(
    ("number", "status"), [(errno.ENOSPC, 3), (errno.EMFILE, 3), (errno.ENOENT, 2)]
)
def test_a_system_error_that_may_pass_lets_a_service_manager_restart(number, status):
    assert explain(OSError(number, "the cause", "peer.json")) == (status, "peer.json: the cause")
