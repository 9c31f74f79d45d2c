"""Where the server listens, and whom it answers."""

import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from ringway import BadInput
from ringway_overlay.world import parse_address

DEFAULT_PORT = 7480
DEFAULT_LISTEN = f"127.0.0.1:{DEFAULT_PORT}"

_TOKEN = re.compile(r"[!-~]{16,512}")


@dataclass(frozen=True)
class Access:
    host: str
    port: int
    token: str = field(repr=False)
    token_is_new: bool  # so nobody knows it unless it is printed
    names: frozenset[str]  # by which a proxy or another machine knows the server

    @classmethod
    def of(cls, listen: str, token: str | None = None, names: Iterable[str] = ()) -> Self:
        host, port = parse_address(listen, DEFAULT_PORT)
        if token is not None and not _TOKEN.fullmatch(token):
            raise BadInput("a token is 16 to 512 ASCII letters, digits and signs, with no space")
        for name in (names := frozenset(map(str.lower, names))):
            parse_address(name)
        return cls(host, port, token or secrets.token_urlsafe(24), token is None, names)
