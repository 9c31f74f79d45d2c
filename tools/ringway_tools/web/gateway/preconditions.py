"""`If-Match` and `If-None-Match` (RFC 9110, 13), where a key's entity tag is its revision.

A bucket's own condition is one exact revision, while these headers can describe many. So a write
names one revision that satisfies the headers. If the key has another, the bucket's refusal says
which, and the headers are evaluated again for that one. No write takes effect at a revision that
does not satisfy them, and no value is read, so the right to write is enough.
"""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Self, TypeVar

from starlette.datastructures import Headers

from ringway import BadInput, Changed, Unavailable

T = TypeVar("T")

IF_MATCH, IF_NONE_MATCH, IF_UNMODIFIED_SINCE = "If-Match", "If-None-Match", "If-Unmodified-Since"

_MAX_ATTEMPTS = 100  # of one write, while other writes keep changing its key
_ABSENT, _UNREACHED = 0, 2**62  # as revisions. To name the second only asks for the key's own

_TAG = re.compile(r'(W/)?"([!#-~\x80-\xff]*)"')
_TAG_LIST = re.compile(rf"[ \t,]*(?:{_TAG.pattern}[ \t]*(?:,[ \t,]*|\Z))+")
_REVISION = re.compile(r"[1-9][0-9]{0,17}")


def etag(revision: int) -> str:
    return f'"{revision}"'


class PreconditionFailed(Changed):
    def __init__(self, key: str, revision: int, header: str) -> None:
        super().__init__(key, revision, revision)
        self.header = header

    def __str__(self) -> str:
        found = f"has the ETag {etag(self.revision)}" if self.revision else "is absent"
        return f"the key {self.key!r} {found}, so {self.header} is false"


@dataclass(frozen=True)
class _TagList:
    """The revisions that a header names. A tag that is no revision matches nothing."""

    revisions: frozenset[int] = frozenset()
    is_any: bool = False

    @classmethod
    def parse(cls, headers: Headers, name: str, *, weak: bool) -> Self | None:
        if name not in headers:
            return None
        if (text := ",".join(headers.getlist(name))) == "*":
            return cls(is_any=True)
        if not _TAG_LIST.fullmatch(text):
            raise BadInput(f'{name} is * or a list of ETags, each with its double quotes: "7", "8"')
        tags = (tag for is_weak, tag in _TAG.findall(text) if weak or not is_weak)
        return cls(frozenset(map(int, filter(_REVISION.fullmatch, tags))))

    def __contains__(self, revision: int) -> bool:
        return revision != _ABSENT if self.is_any else revision in self.revisions


class Preconditions:
    """Those of one request. It is false if the request has none."""

    def __init__(self, headers: Headers) -> None:
        self.match = _TagList.parse(headers, IF_MATCH, weak=False)
        self.none_match = _TagList.parse(headers, IF_NONE_MATCH, weak=True)
        if IF_UNMODIFIED_SINCE in headers and not self.match:  # which would take its place
            raise BadInput(f"{IF_UNMODIFIED_SINCE} is not supported, as keys have no dates")

    def __bool__(self) -> bool:
        return bool(self.match or self.none_match)

    def failing(self, revision: int) -> str | None:
        """The first header that is false for a key at this revision."""
        if self.match and revision not in self.match:
            return IF_MATCH
        return IF_NONE_MATCH if self.none_match and revision in self.none_match else None

    async def write(self, attempt: Callable[[int | None], Awaitable[T]]) -> T:
        """Make a write that takes an `if_revision`, or raise `PreconditionFailed`."""
        if not self:
            return await attempt(None)
        likely = sorted(self.match.revisions, reverse=True) if self.match else [_ABSENT]
        revision = next((each for each in likely if not self.failing(each)), _UNREACHED)
        for _ in range(_MAX_ATTEMPTS):
            try:
                return await attempt(revision)
            except Changed as changed:
                if header := self.failing(revision := changed.revision):
                    raise PreconditionFailed(changed.key, revision, header) from None
        raise Unavailable("other writes kept changing the key, so this one was not made")
