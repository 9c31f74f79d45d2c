"""How a call fails. Any `Unavailable` but `OutcomeUnknown` means that it did not run."""

from ringway_overlay.errors import Error, Unavailable


class NoServer(Unavailable):
    """Nobody serves the name."""


class RemoteError(Error):
    """The handler raised an exception."""

    def __init__(self, type_name: str, message: str) -> None:
        super().__init__(type_name, message)
        self.type_name = type_name
        self.message = message

    def __str__(self) -> str:
        return f"{self.type_name}: {self.message}" if self.message else self.type_name
