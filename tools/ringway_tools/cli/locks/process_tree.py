"""Finding and signalling all the processes that descend from this one.

A process group would not do: a command that shares its caller's terminal has to stay in its
caller's group, and programs such as `timeout` and shells leave the group that they start in.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_KILL_INTERVAL = 0.005  # between rounds, each of which catches what was forked during the last


class ProcessTree:
    """The descendants that this process gets from now on.

    On Linux it adopts the orphans among them. Elsewhere, a process escapes if its parent ends
    before the tree has been looked at.
    """

    def __init__(self) -> None:
        if sys.platform == "linux":
            _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        self._members: set[int] = set()
        self._spared = {*_children_by_parent()[os.getpid()]}

    def members(self) -> set[int]:
        children = _children_by_parent()
        running = {pid for each in children.values() for pid in each}
        found, unvisited = set[int](), [*children[os.getpid()], *(self._members & running)]
        while unvisited:
            if (pid := unvisited.pop()) not in found and pid not in self._spared:
                found.add(pid)
                unvisited += children[pid]
        self._members = found
        return found

    def terminate(self) -> None:
        """A process that is stopped has to be continued before it can act on SIGTERM."""
        for pid in self.members():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGTERM)
                os.kill(pid, signal.SIGCONT)

    def kill(self) -> list[int]:
        """Return once all have gone, but for those that are another user's, which it names."""
        refused: set[int] = set()
        while members := self.members() - refused:
            for pid in members:
                try:
                    os.kill(pid, signal.SIGKILL)
                except ProcessLookupError:
                    pass
                except PermissionError:
                    refused.add(pid)
            time.sleep(_KILL_INTERVAL)
        return sorted(refused & self._members)


def die_with_parent() -> None:
    if sys.platform == "linux":
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _children_by_parent() -> defaultdict[int, list[int]]:
    """Zombies are left out. Many Linux containers have no `ps`."""
    children = defaultdict[int, list[int]](list)
    if sys.platform == "linux":
        for pid in filter(str.isdecimal, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                fields = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()
                state, parent, threads = fields[0], int(fields[1]), int(fields[17])
                if state != b"Z" or threads > 1:  # the state is only that of the first thread
                    children[parent].append(int(pid))
    else:
        command = ["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "stat="]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ps:
            for pid, parent, state in map(str.split, ps.communicate()[0].splitlines()):
                if not state.startswith("Z") and int(pid) != ps.pid:
                    children[int(parent)].append(int(pid))
    return children
