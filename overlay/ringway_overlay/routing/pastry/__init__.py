"""Pastry (Rowstron and Druschel), with the leaf-set probing of MSPastry."""

from ringway_overlay.routing.pastry.protocol import Pastry

__all__ = ["Pastry"]
