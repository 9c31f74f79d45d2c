"""Flushing the peers that are still open when their process ends.

An interpreter that exits runs `atexit`. A worker of `multiprocessing` may end in two other ways:

- One that was forked leaves by `os._exit`, after only the finalizers of `multiprocessing`.
- `terminate`, which is how `with Pool()` ends, sends SIGTERM just after the worker's last result.

A main program's SIGTERM is left alone until it asks for a lock, for which others would wait a whole
ttl. A process that has a handler of its own keeps that.
"""

import atexit
import contextlib
import logging
import multiprocessing
import multiprocessing.util
import os
import queue
import signal
import socket
import sys
import threading
import time
from typing import Protocol

from ringway.bridge.steps import Steps, block_on
from ringway.pubsub.publish.publisher import BRIEF_FLUSH_TIMEOUT
from ringway_overlay.errors import Error

_EXIT_FLUSH_TIMEOUT = 30.0  # seconds, for all the peers that are still open when the process exits
_SIGTERM_EXIT_TIMEOUT = 1.0  # seconds that each of two threads allows the other, after a SIGTERM
_AFTER_OTHER_FINALIZERS = -1000  # an exit priority: the program's own finalizers may publish

_log = logging.getLogger("ringway")


class _OpenPortal(Protocol):
    """What this module needs of a `Portal`, which imports it."""

    is_forked: bool

    def close(self) -> Steps[None]: ...


running: set[_OpenPortal] = set()

_finalizer: multiprocessing.util.Finalize | None = None
_termination: "_SigtermFlusher | None" = None
_forking = threading.local()  # the signal mask that a thread had before its fork


def watch() -> None:
    """Called by the thread that opens a peer."""
    if _is_worker():
        _register_finalizer()
        catch_sigterm()


def catch_sigterm() -> None:
    """Close the peers before dying of it, from now until the last of them is closed."""
    global _termination
    can_catch = not _termination and sys.platform != "win32" and _is_main_thread()
    if can_catch and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        _termination = _SigtermFlusher()


def stop_watching() -> None:
    """Called by the thread that has closed a peer. With none left, SIGTERM is fatal at once."""
    global _termination
    if _termination and not running and _is_main_thread():
        termination, _termination = _termination, None
        termination.uninstall()


def _close_all(within: float = _EXIT_FLUSH_TIMEOUT) -> None:
    deadline = time.monotonic() + within
    for portal in list(running):
        try:
            block_on(portal.close(), deadline)
        except (Error, TimeoutError) as error:
            reason = error if isinstance(error, Error) else f"{within:g} s were not enough"
            _log.warning("a peer was left open, and could not flush: %s", reason)


def _is_worker() -> bool:
    """A worker has no parent yet while it imports the main module, which may open a peer."""
    is_importing = getattr(multiprocessing.current_process(), "_inheriting", False)
    return is_importing or multiprocessing.parent_process() is not None


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _register_finalizer() -> None:
    global _finalizer
    if _finalizer:
        _finalizer.cancel()
    _finalizer = multiprocessing.util.Finalize(
        None, _end_worker, exitpriority=_AFTER_OTHER_FINALIZERS
    )


def _end_worker() -> None:
    """Python 3.11 runs finalizers before it waits for threads, which may still be publishing."""

    def others() -> list[threading.Thread]:
        ending = threading.current_thread(), threading.main_thread()
        return [each for each in threading.enumerate() if not (each.daemon or each in ending)]

    def close_after_others() -> None:
        while threads := others():
            threads[0].join()
        _close_all()

    if multiprocessing.get_start_method(allow_none=True) == "spawn":
        return  # it goes on to `atexit`
    if others():
        threading.Thread(target=close_after_others, name="ringway-exit", daemon=False).start()
    else:
        _close_all()


class _SigtermFlusher:
    """Flushes briefly on SIGTERM, and then lets the process die of it.

    Python runs a handler only when the main thread next runs Python code. That thread may be deep
    in an extension, or have just gone to sleep on a lock, and `terminate` would then wait for ever.
    So a thread of ours, which the signal wakes through a socket, flushes and can end the process.

    Closing frees locks, which must not happen under a main thread that is still at work. So our
    thread first waits for the handler to stop it, and failing that ends the process with no delay.
    """

    def __init__(self) -> None:
        self._stopped = queue.SimpleQueue[None]()
        self._flushed = queue.SimpleQueue[None]()
        receiver, self._sender = socket.socketpair()
        self._sender.setblocking(False)
        threading.Thread(
            target=self._wait_and_flush, args=(receiver,), name="ringway-sigterm", daemon=True
        ).start()
        signal.signal(signal.SIGTERM, self._handle)
        if (loops := signal.set_wakeup_fd(self._sender.fileno())) != -1:
            signal.set_wakeup_fd(loops)  # an event loop has it, and wakes the main thread itself

    def uninstall(self) -> None:
        if signal.getsignal(signal.SIGTERM) == self._handle:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if (current := signal.set_wakeup_fd(-1)) != self._sender.fileno():
            signal.set_wakeup_fd(current)
        self._sender.close()

    def _handle(self, number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        with contextlib.suppress(OSError, queue.Empty):
            self._stopped.put(None)
            self._sender.send(bytes([number]))
            self._flushed.get(timeout=BRIEF_FLUSH_TIMEOUT + _SIGTERM_EXIT_TIMEOUT)
        signal.raise_signal(number)

    def _wait_and_flush(self, receiver: socket.socket) -> None:
        with receiver:
            while caught := receiver.recv(1):
                is_fatal = signal.getsignal(signal.SIGTERM) in (self._handle, signal.SIG_DFL)
                if caught[0] == signal.SIGTERM and is_fatal:
                    self._flush_and_exit()

    def _flush_and_exit(self) -> None:
        try:
            self._stopped.get(timeout=_SIGTERM_EXIT_TIMEOUT)
        except queue.Empty:
            _close_all(BRIEF_FLUSH_TIMEOUT)
        else:
            _close_all(BRIEF_FLUSH_TIMEOUT)
            self._flushed.put(None)
            time.sleep(_SIGTERM_EXIT_TIMEOUT)
        os._exit(128 + signal.SIGTERM)


def _hold_back_sigterm() -> None:
    """Until a child has uninstalled the flusher, its SIGTERM would wake its parent's."""
    if _termination:
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _restore_sigterm() -> None:
    if (mask := vars(_forking).pop("mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _disown_all() -> None:
    while running:
        running.pop().is_forked = True
    stop_watching()
    _restore_sigterm()


def _on_worker_start(portals: set[_OpenPortal]) -> None:
    """A worker drops its finalizers as it starts, which is after it has imported its modules."""
    if portals:
        _register_finalizer()


atexit.register(_close_all)
multiprocessing.util.register_after_fork(running, _on_worker_start)
if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(
        before=_hold_back_sigterm, after_in_parent=_restore_sigterm, after_in_child=_disown_all
    )
