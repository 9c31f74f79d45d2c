"""Geometries by name."""

from typing import Any

from ringway_overlay.errors import BadInput
from ringway_overlay.routing.chord import Chord
from ringway_overlay.routing.geometry import Geometry
from ringway_overlay.routing.kademlia import Kademlia

DEFAULT_OVERLAY = "kademlia"

_BUILT_IN: dict[str, type[Geometry[Any]]] = {"kademlia": Kademlia, "chord": Chord}


def geometry_named(name: str) -> type[Geometry[Any]]:
    if name not in _BUILT_IN:
        raise BadInput(f"there is no overlay {name!r}; there are {', '.join(geometry_names())}")
    return _BUILT_IN[name]


def geometry_names() -> list[str]:
    return list(_BUILT_IN)
