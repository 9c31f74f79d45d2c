"""Showing the log on stderr: its warnings always, and more with `-v`."""

import logging

import click

from ringway_overlay.redaction import redact
from ringway_tools.cli.common import terminal

_LEVELS = {"warning": logging.WARNING, "info": logging.INFO, "debug": logging.DEBUG}

verbose_option = click.option(
    "-v", "--verbose", count=True, help="Say what the peer is doing. Twice says more."
)
level_option = click.option(
    "--log",
    type=click.Choice(list(_LEVELS), case_sensitive=False),
    default="warning",
    envvar="RINGWAY_LOG",
    hidden=True,
)


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        terminal.say(redact(self.format(record)))


_handler = _ToStderr()


def show_log(level: str, verbose: int) -> None:
    lowest = min(_LEVELS[level], logging.WARNING - 10 * min(verbose, 2))
    form = "%(message)s" if lowest == logging.WARNING else "%(asctime)s %(levelname)s %(message)s"
    _handler.setFormatter(logging.Formatter(form))
    log = logging.getLogger("ringway")
    log.addHandler(_handler)
    if lowest < logging.WARNING:
        log.setLevel(lowest)
