"""The command line."""

import os
import sys


def main() -> None:
    """Light on imports, so that Ctrl-C is caught from the first moment."""
    try:
        _fill_closed_streams()
        from ringway_tools.cli.root import run_command

        sys.exit(run_command())
    except KeyboardInterrupt:
        sys.exit(130)


def _fill_closed_streams() -> None:
    """Or else the next file that is opened would take a closed stream's number, and its text."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115 - for the life of the process
