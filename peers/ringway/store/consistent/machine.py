"""Which requests to a consistent bucket a capability allows."""

from typing import Any

from ringway.content.subjects import check_name
from ringway.locks import LOCK
from ringway.permissions import Permission
from ringway.store import rights
from ringway.store.generations import plain_name
from ringway.store.names import GROUP_KIND, bucket_of, check_bucket, check_key, check_prefix
from ringway.store.protocol import READ, WRITE
from ringway.table import Add, Commit, TableMachine
from ringway.table.machine import check_size
from ringway.table.protocol import CloseTable, ReadKey, SkipPast
from ringway_overlay.access import HOST, Chain
from ringway_overlay.errors import Denied


class BucketMachine(TableMachine):
    kind = GROUP_KIND

    @classmethod
    def admit(cls, chain: Chain, group: str, *, creating: bool = False) -> None:
        bucket = check_bucket(plain_name(bucket_of(group)))
        kinds = [WRITE] if creating else [READ, WRITE]
        if not any(rights.allows_some(chain, kind, bucket) for kind in kinds):
            raise rights.denial(chain, kinds[0], bucket, "")

    @classmethod
    def check(cls, chain: Chain, group: str, request: Any) -> None:
        match request:
            case Commit(changes, conditions):
                check_size(request)
                for key, _ in (*changes, *conditions):
                    check_key(key)
            case ReadKey(key) | Add(key):
                check_key(key)
            case SkipPast() | CloseTable():
                if not chain.allows(HOST):
                    raise Denied(f"the right {HOST!r} is missing")
                return
            case _:
                rights.require(
                    chain, READ, plain_name(bucket_of(group)), check_prefix(request.prefix)
                )
                return
        if not chain.has_client_rights:
            _require_rights(chain, plain_name(bucket_of(group)), request)
        if request.fence:
            Permission.of(chain, LOCK).require_name(check_name(request.fence.lock))


def _require_rights(chain: Chain, bucket: str, request: Commit | Add | ReadKey) -> None:
    """A condition shows a key's revision, to whoever may read the key or write it."""
    if isinstance(request, Commit):
        for key, _ in request.changes:
            rights.require(chain, WRITE, bucket, key)
        for key, _ in request.conditions:
            if not rights.allows(chain, WRITE, bucket, key):
                rights.require(chain, READ, bucket, key)
    else:
        rights.require(chain, READ, bucket, request.key)
        if isinstance(request, Add):
            rights.require(chain, WRITE, bucket, request.key)
