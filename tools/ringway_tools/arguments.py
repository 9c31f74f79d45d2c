"""Reading what people type, on the command line or in a URL."""

import re
import shutil
from collections.abc import Sequence

from ringway import BadInput
from ringway_overlay.link import Contact
from ringway_tools.errors import NotFound

_DURATION = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+) ?(ms|s|m|h|d|)")
_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


def duration(text: str | float) -> float:
    found = _DURATION.fullmatch(str(text).strip())
    if not found:
        raise ValueError(f"{text!r} is not a duration like 500ms, 10s, 5m, 2h, 7d or plain seconds")
    return float(found[1]) * _SECONDS[found[2]]


def check_program(name: str) -> None:
    if not shutil.which(name):
        hint = ": give its arguments as separate words" if " " in name else ""
        raise BadInput(f"there is no command {name!r} that can be run{hint}")


def find_host(name: str, hosts: Sequence[Contact]) -> Contact:
    if not name:  # which every id starts with
        raise BadInput("PEER is empty: give a host's address, or the start of its id")
    found = [h for h in hosts if name in h.addresses or h.id.hex().startswith(name.lower())]
    if not found:
        raise NotFound(f"no live host has the address or the id {name!r}")
    if len(found) > 1:
        raise BadInput(f"{len(found)} hosts' ids start with {name!r}: give more digits")
    return found[0]
