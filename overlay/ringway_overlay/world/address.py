"""Addresses as people write them: `10.0.0.5:7400`, `[::1]:7400`, `example.org`."""

import functools
import ipaddress
import re

from ringway_overlay.errors import BadInput
from ringway_overlay.redaction import redact

Address = tuple[str, int]

DEFAULT_PORT = 7400

_FORM = re.compile(r"(?:\[(?P<ip>[^]]+)\]|(?P<host>[\w.-]{1,253}))(?::(?P<port>[0-9]{1,5}))?")


def parse_address(text: str, default_port: int = DEFAULT_PORT) -> Address:
    if ip := _ip(text):
        return str(ip), default_port
    form = _FORM.fullmatch(text)
    if form and (port := int(form["port"] or default_port)) < 1 << 16:
        if form["host"]:
            return form["host"], port
        if ip := _ip(form["ip"]):
            return str(ip), port
    shown = redact(repr(text))
    raise BadInput(f"{shown} is not an address like 10.0.0.5:7400, [::1]:7400 or example.org:7400")


def format_address(address: Address) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_numeric(host: str) -> bool:
    return _ip(host) is not None


@functools.lru_cache(maxsize=4096)
def is_loopback(host: str) -> bool:
    ip = _ip(host)
    return ip.is_loopback if ip else host == "localhost"


def is_local(address: str) -> bool:
    """Whether it leads each machine that dials it back to itself."""
    host, _ = parse_address(address)
    return is_loopback(host) or is_wildcard(host)


def is_wildcard(host: str) -> bool:
    ip = _ip(host)
    return ip is not None and ip.is_unspecified


def is_private(address: str) -> bool:
    """Whether the internet does not route it."""
    ip = _ip(parse_address(address)[0])
    return ip is not None and not ip.is_global


def is_unicast(host: str) -> bool:
    ip = _ip(host)
    return ip is not None and not (ip.is_unspecified or ip.is_multicast)


@functools.lru_cache(maxsize=4096)
def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
