"""Chord (Stoica et al.), with the repairs of Zave's "Reasoning about identifier spaces"."""

from ringway_overlay.routing.chord.protocol import Chord

__all__ = ["Chord"]
