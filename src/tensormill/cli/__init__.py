"""The `tensormill` command. This file imports little, so that Ctrl-C is handled from the start."""

import sys

from tensormill.cli.interrupts import ending_on_interrupt


def main() -> None:
    with ending_on_interrupt():
        from tensormill.cli.app import run_command

        run_command(sys.argv[1:])
