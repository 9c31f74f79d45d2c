"""The errors that only the tools raise."""

from ringway import Error


class NotFound(Error):
    """What a command or a request names does not exist."""


class NoSuchKey(NotFound):
    def __init__(self, bucket: str, key: str) -> None:
        super().__init__(f"there is no key {key!r} in the bucket {bucket}")


class Misdelivered(Error):
    """What a benchmark sent did not come back as it should, so its figures would mean nothing."""
