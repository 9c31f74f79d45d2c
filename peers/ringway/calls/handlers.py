"""Running a user's handler: a function, or the public methods of an object.

A handler's exception goes to its caller, and never ends the peer.
"""

import inspect
import logging
import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from traceback import TracebackException
from typing import Any

import msgspec
import trio

from ringway.calls.protocol import MAX_ERROR, MAX_TYPE_NAME, Raised, Returned, encode_value
from ringway_overlay import codec
from ringway_overlay.errors import BadInput
from ringway_overlay.identity import Id

_log = logging.getLogger("ringway")


@dataclass(frozen=True, slots=True)
class Caller:
    id: Id
    name: str  # on its invitation


_caller: ContextVar[Caller] = ContextVar("caller")


def current_caller() -> Caller:
    """Who made the call that is being handled, as proved by the link."""
    if not (caller := _caller.get(None)):
        raise BadInput("there is a caller only inside a handler")
    return caller


async def handle(
    name: str, handler: Callable[[Any], object], request: object, caller: Caller
) -> list[bytes]:
    """Run a handler, in a task of its own. Return the messages that tell the outcome."""
    _caller.set(caller)
    try:
        result = handler(request)
        reply = encode_value(await result if inspect.isawaitable(result) else result, "reply")
        messages = [codec.encode(Returned()), reply]
    except BaseException as caught:  # noqa: BLE001 - the caller is told
        if interruptions := BaseExceptionGroup("", [caught]).subgroup(_is_interruption):
            raise _only(interruptions) from None
        error = _only(caught)
        _log.info("a call to %s failed", name, exc_info=error)
        message = str(TracebackException(type(error), error, None))  # even if its `str` raises
        raised = Raised(_clip(type(error).__name__, MAX_TYPE_NAME), _clip(message, MAX_ERROR))
        messages = [codec.encode(raised)]
    return messages


def _is_interruption(error: BaseException) -> bool:
    """Ctrl-C is raised only in the main thread, so elsewhere it is the handler's own doing."""
    if isinstance(error, KeyboardInterrupt):
        return threading.current_thread() is threading.main_thread()
    return isinstance(error, trio.Cancelled)


def _only(error: BaseException) -> BaseException:
    """A nursery wraps even a lone exception."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def _clip(text: str, length: int) -> str:
    return text[:length].encode(errors="replace").decode()


class _Invocation(msgspec.Struct, forbid_unknown_fields=True):
    """A request to a served object. It is a map, so that a person can type one."""

    method: str
    args: list[Any] = []
    kwargs: dict[str, Any] = {}


def as_handler(served: object) -> Callable[[Any], object]:
    """A function as it is, or else a function that dispatches to an object's methods.

    Only what the object's class defines is served, so a caller cannot have any attribute looked up.
    """
    if callable(served):
        return served
    if inspect.isawaitable(served):
        raise BadInput("a handler is a function, and not the result of calling one")
    methods = {
        name: getattr(served, name)
        for name, member in inspect.getmembers_static(type(served), inspect.isroutine)
        if not name.startswith("_") and (callable(member) or isinstance(member, classmethod))
    }
    if not methods:
        raise BadInput(f"a {type(served).__name__} is no function, and has no public methods")

    def dispatch(request: object) -> object:
        try:
            invocation = msgspec.convert(request, _Invocation)
        except msgspec.ValidationError:
            raise BadInput(
                'an object is called through a stub, or with {"method": NAME, "args": [...], '
                '"kwargs": {...}}'
            ) from None
        if not (method := methods.get(invocation.method)):
            raise AttributeError(
                f"there is no method {invocation.method!r}; there are {', '.join(methods)}"
            )
        return method(*invocation.args, **invocation.kwargs)

    return dispatch
