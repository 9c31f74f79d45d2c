"""Methods that take their signatures and their text from the Trio API, and so cannot drift."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from ringway.bridge.portal import Portal
from ringway.bridge.publishing import ThreadPublisher

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Handle(Generic[T]):
    """Stands for an object of the Trio API, which lives on the peer's thread."""

    def __init__(self, maker: "Handle[Any]", inner: T) -> None:
        self._portal: Portal = maker._portal
        self._outgoing: ThreadPublisher = maker._outgoing
        self._inner = inner

    def __repr__(self) -> str:
        return repr(self._inner)


H = TypeVar("H", bound=Handle[Any])


def like(original: Callable[..., object], returns: type | None = None) -> Callable[[F], F]:
    """Have `help` show a function that passes its arguments on as the one that gets them."""

    def decorate(function: F) -> F:
        functools.update_wrapper(function, original, ("__name__", "__qualname__"), ())
        signature = inspect.signature(original)
        if returns:
            signature = signature.replace(return_annotation=returns)
        function.__signature__ = signature  # type: ignore[attr-defined]
        return described_by(original)(function)

    return decorate


def described_by(original: Callable[..., object]) -> Callable[[F], F]:
    """Its text comes first, and then any of the function's own."""

    def decorate(function: F) -> F:
        parts = (inspect.cleandoc(each.__doc__) for each in (original, function) if each.__doc__)
        text = "\n\n".join(parts)
        is_plain = function.__module__.startswith("ringway.sync")
        function.__doc__ = without_async(text) if is_plain else text
        return function

    return decorate


def without_async(text: str | None) -> str | None:
    return text and text.replace("async with", "with")


def immediate(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Handle[Any], P], T]:
    """For one that never waits, but uses what the peer's thread changes."""

    @like(method)
    def mirrored(self: Handle[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._portal.call(lambda: method(self._inner, *args, **kwargs))

    return mirrored


def making(
    method: Callable[Concatenate[Any, P], object], kind: type[H]
) -> Callable[Concatenate[Handle[Any], P], H]:
    """For one that only checks its arguments and makes an object, which any thread can do."""

    def mirrored(self: Handle[Any], /, *args: P.args, **kwargs: P.kwargs) -> H:
        return kind(self, method(self._inner, *args, **kwargs))

    mirrored.__module__ = kind.__module__
    return like(method, kind)(mirrored)
