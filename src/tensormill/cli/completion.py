"""The command `completion`, and the answers that its scripts ask for at each press of Tab."""

from __future__ import annotations

import click

from tensormill.cli.output import write

VARIABLE = "_TENSORMILL_COMPLETE"


@click.command(short_help="Print the script that completes commands in a shell.")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]), metavar="SHELL")
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, flags and targets in a shell.

    \b
    bash:  eval "$(tensormill completion bash)"    in ~/.bashrc
    zsh:   eval "$(tensormill completion zsh)"     in ~/.zshrc, after compinit
    fish:  tensormill completion fish | source     in ~/.config/fish/config.fish
    """
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer is not None
    write(completer(context.find_root().command, {}, "tensormill", VARIABLE).source() + "\n")


def answer(app: click.Command, instruction: str) -> int:
    from click.shell_completion import shell_complete

    return shell_complete(app, {}, "tensormill", VARIABLE, instruction)
