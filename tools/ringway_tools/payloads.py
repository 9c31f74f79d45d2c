"""Between the values that Python programs exchange and the bytes that commands read and write."""

import codecs
import contextlib

import msgspec

from ringway import BadInput

_SCAN_CHUNK_SIZE = 64 << 10


def parse(data: bytes) -> object:
    """JSON where it parses as JSON, else text where it is UTF-8, else bytes."""
    with contextlib.suppress(ValueError, RecursionError, msgspec.DecodeError):
        return msgspec.json.decode(without_bom(data))
    return as_text(data)


def without_bom(data: bytes) -> bytes:
    return data.removeprefix(codecs.BOM_UTF8)


def is_json(data: bytes) -> bool:
    """It builds nothing."""
    try:
        msgspec.json.decode(without_bom(data), type=msgspec.Raw)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return False
    return True


def count_items(json: bytes) -> int:
    """How many values and names decoding would make: three bytes can become 70 of memory."""
    unescaped = json.replace(b"\\\\", b"").replace(b'\\"', b"")
    outline, quotes = bytearray(), 0  # what lies outside strings
    for start in range(0, len(unescaped), _SCAN_CHUNK_SIZE):
        parts = unescaped[start : start + _SCAN_CHUNK_SIZE].replace(b'"', b'."').split(b'"')
        outline += b"".join(parts[quotes % 2 :: 2]).translate(None, b" \t\r\n")
        quotes += len(parts) - 1
    return 1 + sum(map(outline.count, b",:[{")) - outline.count(b"[]") - outline.count(b"{}")


def as_json(value: object) -> str:
    """One line. Bytes become base64, and NaN null."""
    try:
        return msgspec.json.encode(value, enc_hook=str).decode()
    except TypeError as error:
        raise BadInput(f"the value cannot be written as JSON: {error}") from None


def as_input(request: object) -> bytes:
    if request is None or isinstance(request, bytes):
        return request or b""
    return (request if isinstance(request, str) else f"{as_json(request)}\n").encode()


def in_kind(output: bytes, request: object) -> object:
    """A command's output, in the form that its request had."""
    if isinstance(request, bytes):
        return output
    return as_text(output) if isinstance(request, str) else parse(output)


def as_text(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data
