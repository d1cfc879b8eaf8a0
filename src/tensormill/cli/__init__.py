"""The `tensormill` command. This file imports little, so that Ctrl-C is handled from the start."""

from tensormill.cli.interrupts import ending_on_interrupt


def main() -> None:
    with ending_on_interrupt():
        from tensormill.cli.commands import run_command

        run_command()
