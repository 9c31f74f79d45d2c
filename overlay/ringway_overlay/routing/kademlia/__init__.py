"""Kademlia (Maymounkov and Mazières)."""

from ringway_overlay.routing.kademlia.protocol import Kademlia

__all__ = ["Kademlia"]
