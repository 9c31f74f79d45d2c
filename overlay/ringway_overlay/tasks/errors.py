"""The error that ends every retry and every shared task."""

from ringway_overlay.errors import Unavailable


class EndpointClosed(Unavailable):
    """Our own peer has closed, so trying again is no use."""

    def __init__(self, detail: str = "this peer is closed") -> None:
        super().__init__(detail)
