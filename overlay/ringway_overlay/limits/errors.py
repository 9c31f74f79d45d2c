"""The error with which every limit refuses."""

from ringway_overlay.errors import Unavailable


class Busy(Unavailable):
    """The peer is alive, but we are over a rate or a share. It is safe to try again."""
