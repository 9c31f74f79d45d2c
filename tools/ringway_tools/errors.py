from ringway import Error


class NotFound(Error):
    """What a command names does not exist."""
