"""How the tools start processes, and what the operating system allows them."""

import sys

from ringway_overlay.errors import BadInput

# Followed by a module's name. -P keeps the current folder's files from shadowing modules.
RUN_MODULE = (sys.executable, "-P", "-m")

_MAX_OPEN_FILES = 10_240  # the most that macOS grants


class NotOnWindows(BadInput):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what} needs POSIX processes and signals: on Windows, run it under WSL")


def allow_many_sockets() -> None:
    if sys.platform != "win32":  # which has no such limit
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MAX_OPEN_FILES)
        if soft != resource.RLIM_INFINITY and soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
