"""The command `cache`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import click

from tensormill.cli import options
from tensormill.cli.failures import UsageError
from tensormill.cli.output import report


@dataclass(frozen=True)
class _Folder:
    name: str
    entries: int
    bytes: int
    capacity: int


@click.command(short_help="Show the compile cache, or clear it.")
@click.argument("action", type=click.Choice(["show", "clear"]), required=False)
@click.option("--clear", is_flag=True, help="The same as the action `clear`.")
@options.as_json
def cache(action: str | None, clear: bool, as_json: bool) -> None:
    """Show where the compile cache lies and how full it is, or clear it.

    Clearing removes only tensormill's own entries, and is safe while other processes use them.
    TENSORMILL_CACHE_DIR moves the cache. TENSORMILL_CACHE_SIZE sets the caps of its folders, as
    in `2G` or `500M,models=2G`.
    """
    from tensormill.base.cache_folder import SHELVES, root

    if clear and action == "show":
        raise UsageError("--clear cannot apply to `show`", hint="give one or the other")
    capacities = [shelf.capacity for shelf in SHELVES]  # a bad setting is refused before clearing
    found: dict[str, object] = {"path": root()}
    lines = [str(root())]
    if clear or action == "clear":
        sizes = [entry.size for shelf in SHELVES for entry in shelf.clear()]
        found["removed"] = {"entries": len(sizes), "bytes": sum(sizes)}
        lines.append(f"removed {_entries(len(sizes))}, {_amount(sum(sizes))}")
    folders = []
    for shelf, capacity in zip(SHELVES, capacities):
        sizes = [entry.size for entry in shelf.entries()]
        folders.append(_Folder(shelf.name, len(sizes), sum(sizes), capacity))
    report(as_json, {**found, "folders": folders}, [*lines, *_table(folders)])


def _table(folders: Sequence[_Folder]) -> Iterator[str]:
    width = max(len(each.name) for each in folders)
    for each in folders:
        used = f"{_amount(each.bytes):>10} of {_amount(each.capacity)}"
        yield f"  {each.name:{width}}  {_entries(each.entries):>14}  {used}"


def _entries(count: int) -> str:
    return f"{count:,} {'entry' if count == 1 else 'entries'}"


def _amount(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{size} B"
