"""A swarm like that of `ringway swarm up`, in a home of its own that is removed afterwards."""

import contextlib
import os
from collections.abc import AsyncIterator, Iterator

from ringway import Error
from ringway.network.home import Home, Profile
from ringway_tools.bench.hosts import scratch_folder
from ringway_tools.swarm.choosing import swarm_to_start
from ringway_tools.swarm.control import Control, open_control
from ringway_tools.swarm.plan import log_file
from ringway_tools.swarm.processes import Child
from ringway_tools.swarm.starting import start_workers

_HOME = "RINGWAY_HOME"
_TRACEBACK = "Traceback (most recent call last):"


@contextlib.asynccontextmanager
async def open_scratch_swarm(size: int, overlay: str, processes: int) -> AsyncIterator[Control]:
    """Its processes are up, and have no peers yet."""
    children: list[Child] = []
    with scratch_home() as home:
        profile = swarm_to_start(
            home, name="bench", overlay=overlay, size=size, processes=processes, settings={}
        )
        try:
            await start_workers(profile, children)
            async with open_control(profile) as control:
                yield control
        except Error as error:
            for traceback in tracebacks(profile)[-1:]:  # the log is about to go
                error.add_note(f"A process of the swarm logged this:\n{traceback}")
            raise
        finally:
            for child in children:
                child.stop()


def tracebacks(profile: Profile) -> list[str]:
    """In the swarm's log. Each is a bug."""
    _, *found = log_file(profile).read_text(errors="replace").split(_TRACEBACK)
    return [_TRACEBACK + _up_to_its_error(each) for each in found]


def _up_to_its_error(text: str) -> str:
    _, *lines = text.splitlines()
    frames = next((n for n, line in enumerate(lines) if not line.startswith(" ")), len(lines))
    return "".join(f"\n{line}" for line in lines[: frames + 1])


@contextlib.contextmanager
def scratch_home() -> Iterator[Home]:
    usual = os.environ.get(_HOME)
    with scratch_folder() as folder:
        os.environ[_HOME] = str(folder)
        try:
            yield Home()
        finally:
            del os.environ[_HOME]
            os.environ.update({} if usual is None else {_HOME: usual})
