"""Which requests a capability allows.

A caller checks its own request, to fail early. Only the check at the host protects the data.
"""

from typing import Any

from ringway.store import protocol, rights
from ringway.store.generations import plain_name
from ringway.store.names import (
    BUILT_IN,
    check_bucket,
    check_key,
    check_prefix,
    check_value,
    shard_of,
)
from ringway.store.protocol import READ, WRITE
from ringway.store.shard import WHOLE, ShardId
from ringway.store.shard.transfer import Pull
from ringway_overlay.access import HOST, Chain
from ringway_overlay.errors import Denied, Malformed
from ringway_overlay.rpc import Method, StreamMethod


def authorize(chain: Chain, method: Method[Any, Any] | StreamMethod[Any], request: object) -> None:
    """Raise unless the request is well formed, and the chain has the rights for all of it."""
    match request:
        case protocol.Get(target, key):
            _authorize_key(chain, READ, target.shard, key)
        case protocol.Peek(target, key):
            _authorize_key(chain, WRITE, target.shard, key)
        case protocol.Confirm(target, key):
            _authorize_key(chain, WRITE, target.shard, key)
        case protocol.Put(target, changes):
            for change in changes:
                check_value(change.value or b"")
                _authorize_key(chain, WRITE, target.shard, change.key)
        case protocol.Scan(target, prefix) | protocol.Changes(target, prefix):
            _authorize_prefix(chain, READ, plain_name(target.shard.bucket), prefix)
        case list():
            _authorize_batch(chain, method, request)
        case protocol.OpenWatch(bucket, prefix):
            _authorize_prefix(chain, READ, bucket, prefix)
        case protocol.CopyOffer(bucket, vector):
            for kind in (READ, WRITE) if vector else (READ,):
                _authorize_prefix(chain, kind, plain_name(bucket), "")
        case Pull(bucket, cursors):
            _authorize_prefix(chain, READ, plain_name(bucket), "")
            if [cursor.number for cursor in cursors] != [WHOLE]:
                raise Malformed("a client copies only `everywhere` buckets")
        case protocol.Describe(bucket, _, create):
            _authorize_some(chain, [WRITE] if create else [READ, WRITE], bucket)
        case str(bucket) if method is protocol.FIND:
            _authorize_prefix(chain, WRITE, bucket, "")
        case protocol.Remove(bucket):
            _authorize_prefix(chain, WRITE, bucket, "")
        case str(bucket) if method is protocol.RECOVER:
            if bucket in BUILT_IN and not chain.allows(HOST):
                raise Denied(f"the right {HOST!r} is missing")
            rights.require(chain, WRITE, bucket, "")
        case _ if method is protocol.RETIRE and not chain.allows(HOST):
            raise Denied(f"the right {HOST!r} is missing")
        case _ if not chain.allows(method.right):
            raise Denied(f"the right {method.right!r} is missing")


def _authorize_batch(
    chain: Chain, method: Method[Any, Any] | StreamMethod[Any], batch: list[object]
) -> None:
    probed = set()
    for request in batch:
        if isinstance(request, protocol.Probe):
            probed.add(request.shard.bucket)
        else:
            authorize(chain, method, request)
    for bucket in sorted(probed):  # a report shows no key, as a description does not
        _authorize_some(chain, [READ, WRITE], plain_name(bucket))


def _authorize_some(chain: Chain, kinds: list[str], bucket: str) -> None:
    check_bucket(bucket)
    if not any(rights.allows_some(chain, kind, bucket) for kind in kinds):
        raise rights.denial(chain, kinds[0], bucket, "")


def _authorize_prefix(chain: Chain, kind: str, bucket: str, prefix: str) -> None:
    check_bucket(bucket)
    check_prefix(prefix)
    rights.require(chain, kind, bucket, prefix)


def _authorize_key(chain: Chain, kind: str, shard: ShardId, key: str) -> None:
    bucket = check_bucket(plain_name(shard.bucket))
    check_key(key)
    if shard.number not in (WHOLE, shard_of(key)):
        raise Malformed(f"the key does not belong to {shard}")
    rights.require(chain, kind, bucket, key)
