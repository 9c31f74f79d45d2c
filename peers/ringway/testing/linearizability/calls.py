"""The inputs and outputs of a consistent bucket's operations, as a history keeps them."""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class FencingToken(NamedTuple):
    lock: str
    fence: int


class KeyVersion(NamedTuple):
    """What a read or a watcher was shown. A watcher sees a deletion as the value `None`."""

    key: str
    value: bytes | None
    revision: int

    def __repr__(self) -> str:
        shown = " deleted" if self.value is None else f"={self.value!r}"
        return f"{self.key!r}{shown} at revision {self.revision}"


@dataclass(frozen=True)
class BucketCall:
    """An operation's input. The output is a `Changed`, a `LockLost`, or else by method:

    get, list     a tuple of `KeyVersion`
    put, commit   the revision
    delete        whether there was a value
    add           the total
    watch         the `KeyVersion` that a watcher was given at that moment
    """

    method: Literal["get", "list", "put", "commit", "delete", "add", "watch"]
    key: str = ""  # or the prefix
    changes: dict[str, bytes | None] = field(default_factory=dict)
    conditions: dict[str, int] = field(default_factory=dict)
    amount: int = 0
    token: FencingToken | None = None

    @property
    def written(self) -> list[str]:
        return [self.key] if self.method == "add" else list(self.changes)

    def __repr__(self) -> str:
        arguments = [repr(self.changes if self.method == "commit" else self.key)]
        if self.method in ("put", "add"):
            arguments.append(repr(self.changes.get(self.key, self.amount)))
        if self.conditions and self.method == "commit":
            arguments.append(f"if_revisions={self.conditions}")
        elif self.conditions:
            arguments.append(f"if_revision={self.conditions[self.key]}")
        if self.token:
            arguments.append(f"holding={self.token.lock!r} with fence {self.token.fence}")
        return f"{self.method}({', '.join(arguments)})"


_DECIMAL = re.compile(rb"[-+]?[0-9]{1,4000}")  # `int` refuses much longer ones


def number_in(value: bytes | None) -> int | None:
    """What `add` makes of a value: 0 if it is absent, and `None` if it is no number."""
    if value is None:
        return 0
    return int(value) if _DECIMAL.fullmatch(value) else None
