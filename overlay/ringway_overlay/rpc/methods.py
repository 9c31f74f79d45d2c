"""What a call or a stream is named, and what it takes to make one."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, TypeVar

Request = TypeVar("Request")
Reply = TypeVar("Reply")

_DEFAULT_LIMIT = 64 << 10


@dataclass(frozen=True)
class Method(Generic[Request, Reply]):
    name: str
    request: type[Request]
    reply: type[Reply]
    _: KW_ONLY
    right: str  # the kind that a caller needs; the handler checks the scope, if there is one
    idempotent: bool = False  # so it may be sent again to a peer that restarted
    repeatable: bool = False  # running it twice, or late, does no harm: it may go as a question
    limit: int = _DEFAULT_LIMIT  # on the encoded request
    vital: bool = False  # it is served for a while after a tenant's other calls are refused


@dataclass(frozen=True)
class StreamMethod(Generic[Request]):
    name: str
    request: type[Request]
    _: KW_ONLY
    right: str
    limit: int = _DEFAULT_LIMIT
    sent: tuple[Any, ...] = ()  # the types of the messages that follow the request
    returned: tuple[Any, ...] = ()  # and of those that come back


AnyMethod = Method[Any, Any] | StreamMethod[Any]
