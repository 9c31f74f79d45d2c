"""CAN (Ratnasamy et al.), made self-stabilising: each hole and each overlap has one resolver."""

from ringway_overlay.routing.can.protocol import Can

__all__ = ["Can"]
