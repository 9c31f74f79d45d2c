"""The store. A value is the body, as it is; a session and a version travel in headers."""

import base64
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.convertors import PathConvertor, register_url_convertor
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ringway import BadInput, Entry, Error, Id, Peer, Session
from ringway.store.shard import Dot
from ringway.store.shard.records import MAX_VALUE
from ringway_overlay import codec
from ringway_tools.errors import NoSuchKey
from ringway_tools.json_fields import entry_fields
from ringway_tools.web import parsing
from ringway_tools.web.parsing import Form
from ringway_tools.web.replies import refusal, reply

SESSION, VERSION, REPLACING, TTL = (
    f"Ringway-{name}" for name in ("Session", "Version", "Replacing", "TTL")
)
_CONDITIONS = "If-Match", "If-None-Match", "If-Unmodified-Since"

Operation = Callable[[Request, Peer | Session], Awaitable[Response]]


class _AnyText(PathConvertor):
    regex = r"[\s\S]*"  # a key may have line ends


register_url_convertor("any_text", _AnyText())


class _GetQuery(Form, frozen=True):
    read: int | None = None


class _ListQuery(_GetQuery, frozen=True):
    prefix: str = ""
    values: bool = False


class _DeleteQuery(Form, frozen=True):
    write: int | None = None


class _PutQuery(_DeleteQuery, frozen=True):
    ttl: str | None = None
    replicas: int | None = None
    everywhere: bool | None = None


class KvRoutes:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        operations = {"GET": _get, "PUT": _put, "DELETE": _delete}
        self.routes = [
            self._route("/v1/kv/{bucket}", "GET", _list),
            *(self._route("/v1/kv/{bucket}/{key:any_text}", *each) for each in operations.items()),
        ]

    def _route(self, path: str, method: str, operation: Operation) -> Route:
        async def in_session(request: Request) -> Response:
            if (token := request.headers.get(SESSION)) is None:
                return await operation(request, self._peer)
            session = self._peer.session(None if token == "new" else token)
            try:
                response = await operation(request, session)
            except (Error, HTTPException) as error:  # a key's absence is part of its past too
                response = refusal(error)
            response.headers[SESSION] = session.token()
            return response

        return Route(path, in_session, methods=[method], name=f"kv{operation.__name__}")


async def _get(request: Request, source: Peer | Session) -> Response:
    bucket, key = _bucket_and_key(request)
    entry = await source.bucket(bucket).get(key, read=parsing.query(request, _GetQuery).read)
    if not entry:
        raise NoSuchKey(bucket, key)
    headers = {VERSION: _version_of(entry)}
    if entry.ttl is not None:
        headers[TTL] = f"{entry.ttl:.3f}"
    if len(entry.values) > 1:
        advice = f"put the one that is to stay, with this reply's {VERSION} as {REPLACING}"
        message = f"the key has {len(entry.values)} concurrent values: {advice}"
        return reply({"error": "Conflict", "message": message, **entry_fields(entry)}, 409, headers)
    headers["Content-Disposition"] = "attachment"
    return Response(entry.value, 200, headers, "application/octet-stream")


async def _put(request: Request, source: Peer | Session) -> Response:
    (name, key), asked = _bucket_and_key(request), parsing.query(request, _PutQuery)
    if "content-range" in request.headers:  # RFC 9110, 14.5: a part must not become the value
        raise BadInput("Content-Range is not supported: a PUT replaces the whole value")
    bucket = source.bucket(name, replicas=asked.replicas, everywhere=asked.everywhere)
    ttl = parsing.seconds("ttl", asked.ttl)
    replacing, value = _replacing(request), await parsing.body(request, MAX_VALUE)
    await bucket.put(key, value, ttl=ttl, write=asked.write, **replacing)
    return Response(status_code=204)


async def _delete(request: Request, source: Peer | Session) -> Response:
    (bucket, key), asked = _bucket_and_key(request), parsing.query(request, _DeleteQuery)
    if not await source.bucket(bucket).delete(key, write=asked.write, **_replacing(request)):
        raise NoSuchKey(bucket, key)
    return Response(status_code=204)


async def _list(request: Request, source: Peer | Session) -> Response:
    asked = parsing.query(request, _ListQuery)
    entries = await source.bucket(_bucket_of(request)).list(asked.prefix, read=asked.read)
    if asked.values:
        return reply({"entries": [{**entry_fields(e), "version": _version_of(e)} for e in entries]})
    return reply({"keys": [entry.key for entry in entries]})


def _bucket_of(request: Request) -> str:
    """Routes see the path unescaped, and would take a name's second half for part of the key."""
    if b"%2f" in b"".join(request.scope["raw_path"].split(b"/")[:4]).lower():
        raise BadInput("a bucket's name cannot contain '/'")
    name: str = request.path_params["bucket"]
    return name


def _bucket_and_key(request: Request) -> tuple[str, str]:
    bucket = _bucket_of(request)
    if not (key := request.path_params["key"]):
        raise BadInput("a key cannot be empty: to list the bucket, leave out the last '/'")
    return bucket, key


def _version_of(entry: Entry) -> str:
    encoded = codec.encode((_mark(entry.bucket, entry.key), entry.dots))
    return base64.urlsafe_b64encode(encoded).decode()


def _replacing(request: Request) -> dict[str, Any]:
    """As a keyword for `put` and `delete`, whose default is neither an entry nor None."""
    bucket, key = _bucket_and_key(request)
    if condition := next((name for name in _CONDITIONS if name in request.headers), None):
        raise BadInput(f"{condition} is not supported: {REPLACING} keeps what was not read")
    if (version := request.headers.get(REPLACING)) is None:
        return {}
    if version == "none":
        return {"replacing": None}
    try:
        mark, dots = codec.decode(base64.urlsafe_b64decode(version), tuple[bytes, tuple[Dot, ...]])
    except ValueError:
        raise BadInput(f"{REPLACING} is `none`, or the {VERSION} of an earlier reply") from None
    if mark != _mark(bucket, key):
        raise BadInput(f"the version in {REPLACING} is of another key")
    return {"replacing": Entry(bucket, key, [], dots=dots)}


def _mark(bucket: str, key: str) -> bytes:
    return bytes(Id.of(f"{bucket}/{key}".encode()))[:6]
