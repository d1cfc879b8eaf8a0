"""The `tensormill` command. This file imports little, so that Ctrl-C is handled from the start."""

import sys

from tensormill.cli.interrupts import ending_on_interrupt


def main() -> None:
    try:
        with ending_on_interrupt():
            from tensormill.cli.app import run_command

            run_command(sys.argv[1:])
    except Exception as error:  # out here, where it is known not to be Ctrl-C in disguise
        from tensormill.cli.failures import asks_for_json, crash

        crash(error, asks_for_json(sys.argv))
