"""The `tensormill` command."""

from tensormill.cli.commands import main
