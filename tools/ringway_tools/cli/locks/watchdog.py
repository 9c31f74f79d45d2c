"""The process between `ringway lock` and its command, which ends the command with the lease.

`ringway lock` cannot do that itself, since it may be the one that is killed or paused. So it keeps
sending this process a deadline, and the command runs only until the last deadline that arrived.

The two talk over a socket, in lines of a word and a value:

    deadline TIME   by `clock`; the command gets SIGTERM a grace period before, and SIGKILL then
    start FENCE     run the command
    signal NUMBER   pass a signal on

    exited STATUS   the only answer, as a shell would give it; or one of these two
    ended PIDS      the deadline ended the command, but for these processes of another user
    failed CAUSE    the command could not be started

It imports nothing of a peer's, so that it is small, and is ready before the lock is.
"""

import contextlib
import math
import os
import select
import signal
import socket
import subprocess
import sys
import time

from ringway_tools.cli.locks.process_tree import ProcessTree, die_with_parent

_POLL_INTERVAL = 0.05  # between looks at the clock, as a timeout does not count a suspension


def clock() -> float:
    """The same in all processes, and it runs while the machine is suspended."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Watchdog:
    """It is started with all signals blocked, so that only SIGKILL ends it early."""

    def __init__(self, channel: socket.socket, grace: float, command: list[str]) -> None:
        self._channel, self._grace, self._command = channel, grace, command
        self._tree = ProcessTree()
        self._unread = b""
        self._is_abandoned = False  # `ringway lock` has gone
        self._deadline = -math.inf
        self._fence: str | None = None
        self._signals: list[int] = []  # to pass on
        self._is_terminated = False
        self._child_ended = _wake_on_child_exit()

    def run(self) -> str:
        """Return the answer."""
        while self._fence is None and not self._is_abandoned:
            self._wait(math.inf)
        if self._fence is None or self._must_end():
            return "ended"
        try:
            process = self._start(self._fence)
        except OSError as error:
            return f"failed {error.strerror}"
        while (status := _reap(process)) is None:
            if self._must_end():
                return " ".join(["ended", *map(str, self._end_all())])
            while self._signals:
                with contextlib.suppress(PermissionError):
                    os.kill(process.pid, self._signals.pop(0))
            self._wait(self._deadline - self._grace)
        status = 128 - status if status < 0 else status
        # A shell that is interrupted leaves the step that it was at running.
        if self._is_terminated or status - 128 in signal.valid_signals():
            self._end_all()
        return f"exited {status}"

    def _must_end(self) -> bool:
        return self._is_abandoned or clock() >= self._deadline - self._grace

    def _start(self, fence: str) -> subprocess.Popen[bytes]:
        """The command stays in its caller's process group, and so keeps the terminal.

        The watchdog then leaves that group, which may be stopped or killed as a whole.
        """

        def prepare() -> None:
            die_with_parent()
            signal.pthread_sigmask(signal.SIG_SETMASK, ())

        environment = os.environ | {"RINGWAY_FENCE": fence}
        process = subprocess.Popen(
            self._command, env=environment, close_fds=False, preexec_fn=prepare
        )
        os.setsid()
        return process

    def _end_all(self) -> list[int]:
        self._tree.terminate()
        end_of_grace = clock() + self._grace
        while self._tree.members() and clock() < (kill_at := min(end_of_grace, self._deadline)):
            self._wait(kill_at)
        return self._tree.kill()

    def _wait(self, until: float) -> None:
        """For a message, the end of a child, or that time. It may return sooner."""
        sources = [self._child_ended, *([] if self._is_abandoned else [self._channel])]
        timeout = None if until == math.inf else min(max(until - clock(), 0), _POLL_INTERVAL)
        readable, _, _ = select.select(sources, [], [], timeout)
        if self._child_ended in readable:
            self._child_ended.recv(4096)
        if self._channel in readable:
            self._is_abandoned = not (data := self._channel.recv(1 << 16))
            *lines, self._unread = (self._unread + data).split(b"\n")
            for line in lines:
                match line.decode().split():
                    case ["deadline", moment]:
                        self._deadline = float(moment)
                    case ["start", fence]:
                        self._fence = fence
                    case ["signal", number]:
                        self._signals.append(int(number))
                        self._is_terminated |= int(number) == signal.SIGTERM


def _wake_on_child_exit() -> socket.socket:
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    return reader


def _reap(process: subprocess.Popen[bytes]) -> int | None:
    """Collect the orphans that have ended too. Return the command's status, once it has one."""
    while process.returncode is None and (child := os.waitpid(-1, os.WNOHANG))[0]:
        if child[0] == process.pid:
            process.returncode = os.waitstatus_to_exitcode(child[1])
    return process.returncode


if __name__ == "__main__":
    with socket.socket(fileno=int(sys.argv[1])) as parent:
        parent.set_inheritable(False)
        answer = Watchdog(parent, float(sys.argv[2]), sys.argv[3:]).run()
        with contextlib.suppress(ConnectionError):
            parent.sendall(f"{answer}\n".encode())
