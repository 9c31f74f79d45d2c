"""Geometries by name: the built-in ones, and those that other packages add by entry point."""

import functools
import pkgutil
from typing import Any

from ringway_overlay.errors import BadInput
from ringway_overlay.routing.geometry import Geometry

DEFAULT_OVERLAY = "kademlia"
ENTRY_POINTS = "ringway.geometries"

_BUILT_IN = {
    "kademlia": "ringway_overlay.routing.kademlia:Kademlia",
    "chord": "ringway_overlay.routing.chord:Chord",
}


def geometry_names() -> list[str]:
    return [*_BUILT_IN, *sorted(name for name in _added() if name not in _BUILT_IN)]


@functools.cache
def geometry_named(name: str) -> type[Geometry[Any]]:
    """Only the geometry that is used is imported."""
    if not (target := _BUILT_IN.get(name) or _added().get(name)):
        raise BadInput(f"there is no overlay {name!r}; there are {', '.join(geometry_names())}")
    try:
        found = pkgutil.resolve_name(target)
    except (ImportError, AttributeError) as error:
        raise BadInput(f"the overlay {name!r} cannot be loaded from {target}: {error}") from None
    if not (isinstance(found, type) and issubclass(found, Geometry)):
        raise BadInput(f"the overlay {name!r} names {target}, which is not a Geometry")
    return found


def _added() -> dict[str, str]:
    from importlib import metadata  # slow, and the built-in geometries do not need it

    return {each.name: each.value for each in metadata.entry_points(group=ENTRY_POINTS)}
