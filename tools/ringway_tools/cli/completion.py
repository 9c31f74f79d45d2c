"""`ringway completion`."""

import click
from click.shell_completion import get_completion_class

from ringway_tools.cli.common import terminal


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that makes a shell complete commands, options and networks.

    \b
    In ~/.bashrc:  eval "$(ringway completion bash)"
    In ~/.zshrc:   eval "$(ringway completion zsh)"
    For fish:      ringway completion fish > ~/.config/fish/completions/ringway.fish
    """
    kind, root = get_completion_class(shell), click.get_current_context().find_root().command
    assert kind, "click knows these shells"
    terminal.show(kind(root, {}, "ringway", "_RINGWAY_COMPLETE").source())
