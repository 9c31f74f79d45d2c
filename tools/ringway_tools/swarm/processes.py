"""Starting, finding and stopping a swarm's worker processes."""

import contextlib
import os
import signal
import subprocess
import sys

import trio

from ringway.network.home import Profile
from ringway_overlay import codec
from ringway_overlay.errors import BadInput, Malformed, Unavailable
from ringway_overlay.world.disk import open_private
from ringway_overlay.world.locks import InUse, claim
from ringway_tools.swarm.plan import log_file, worker_folder
from ringway_tools.swarm.protocol import CARD, Card
from ringway_tools.system import RUN_MODULE, NotOnWindows

_POLL_INTERVAL = 0.02
_START_TIMEOUT = 60.0
_STOP_TIMEOUT = 10.0
_REAP_TIMEOUT = 2.0

# glibc gives threads heaps of their own, and what one frees no other can use. Peers' databases go
# from thread to thread, so a worker would grow with each peer that it restarts.
_ONE_HEAP = {"MALLOC_ARENA_MAX": "1"}


def find_worker(profile: Profile, index: int) -> Card | None:
    """A card counts only while its worker's lock is held, so a reused pid is never signalled."""
    folder = worker_folder(profile, index)
    try:
        card = (folder / CARD).read_bytes()
        with claim(folder):
            (folder / CARD).unlink(missing_ok=True)
        return None
    except FileNotFoundError:
        return None
    except InUse:
        pass
    try:
        return codec.decode(card, Card)
    except Malformed:
        raise BadInput(
            f"{folder / CARD} is damaged: end its worker, whose pid is in {log_file(profile)}"
        ) from None


def find_workers(profile: Profile) -> dict[int, Card]:
    indices = (int(folder.name) for folder in profile.folder.glob("workers/[0-9]*"))
    return {index: card for index in indices if (card := find_worker(profile, index))}


class Child:
    """A worker that this process started. It ends when this process does, unless detached."""

    def __init__(self, profile: Profile, index: int) -> None:
        self._profile, self._index = profile, index
        environment = _ONE_HEAP | os.environ | {"RINGWAY_HOME": str(profile.folder.parents[1])}
        environment.pop("RINGWAY_TICKET", None)
        with open_private(log_file(profile)) as log:
            self._process = subprocess.Popen(
                [*RUN_MODULE, "ringway_tools.swarm.worker", profile.name, str(index)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                env=environment,
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @property
    def crashed(self) -> bool:
        return bool(self._process.poll())

    async def wait_until_ready(self) -> Card:
        deadline = trio.current_time() + _START_TIMEOUT
        while not (card := find_worker(self._profile, self._index)):
            if not self.alive or trio.current_time() > deadline:
                raise Unavailable(f"a worker did not start: see {log_file(self._profile)}")
            await trio.sleep(_POLL_INTERVAL)
        return card

    def detach(self) -> None:
        self._release(b"detach")

    def stop(self) -> None:
        self._release(b"")
        try:
            self._process.wait(_STOP_TIMEOUT)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _release(self, last_word: bytes) -> None:
        assert self._process.stdin, "it is a pipe"
        with contextlib.suppress(BrokenPipeError), self._process.stdin as pipe:
            pipe.write(last_word)


async def stop_workers(profile: Profile) -> int:
    """Return, with how many there were, once they have gone."""
    if sys.platform == "win32":
        raise NotOnWindows("a swarm")
    pids = [card.pid for card in find_workers(profile).values()]
    for how in (signal.SIGTERM, signal.SIGKILL):
        for card in find_workers(profile).values():
            _signal(card.pid, how)
        with trio.move_on_after(_STOP_TIMEOUT):
            while profile.is_running():  # noqa: ASYNC110 - they are not our children
                await trio.sleep(_POLL_INTERVAL)
    # A process lets go of its locks a moment before it is gone.
    with trio.move_on_after(_REAP_TIMEOUT):
        while any(_signal(pid, 0) for pid in pids):  # noqa: ASYNC110
            await trio.sleep(_POLL_INTERVAL)
    return len(pids)


def _signal(pid: int, number: int) -> bool:
    try:
        os.kill(pid, number)
    except ProcessLookupError:
        return False
    return True
