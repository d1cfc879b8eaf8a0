"""The system's C compiler, which also links. Only target "c" and shared libraries need it."""

from __future__ import annotations

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence

from tensormill.base.errors import TVMError
from tensormill.base.files import PathLike

_INSTALL = "install gcc or clang, name one in CC, or run: pip install 'tensormill[link]'"


class ToolchainError(TVMError):
    """A compiler or linker is missing, or has failed."""


def system_compiler() -> list[str] | None:
    """The command in CC, or else a C compiler on the path."""
    if named := os.environ.get("CC", "").strip():
        return command_of(named)
    found = next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)
    return None if found is None else [found]


def compiler(purpose: str) -> list[str]:
    """The system's compiler, or else that of the `link` extra."""
    if command := system_compiler():
        return command
    if importlib.util.find_spec("ziglang"):
        return [sys.executable, "-m", "ziglang", "cc"]
    raise ToolchainError(f"{purpose} needs a C compiler, and there is none", hint=_INSTALL)


def command_of(program: PathLike) -> list[str]:
    """A program's path, or a command line such as "ccache gcc", as a list of words."""
    text = os.fspath(program)
    try:
        return [text] if shutil.which(text) else shlex.split(text) or [text]
    except ValueError as error:
        raise ToolchainError(f"cannot understand the command {text!r}: {error}") from None


def run(
    command: Sequence[PathLike], cwd: PathLike | None = None, env: Mapping[str, str] | None = None
) -> str:
    """Run a tool, and give what it prints."""
    words = [os.fspath(word) for word in command]
    try:
        result = subprocess.run(
            words, cwd=cwd, env=env, stdin=subprocess.DEVNULL,
            capture_output=True, text=True, errors="replace",
        )  # fmt: skip
    except OSError as error:
        reason = f"{error.strerror}: {error.filename}"
        raise ToolchainError(f"cannot run {words[0]}: {reason}", hint=_INSTALL) from error
    if result.returncode:
        output = (result.stdout + result.stderr).strip()[:4000]
        raise ToolchainError(f"this command failed: {shlex.join(words)}\n{output}")
    return result.stdout


def link_shared(
    command: Sequence[str],
    output: PathLike,
    inputs: Sequence[PathLike],
    options: Sequence[str] = (),
    cwd: PathLike | None = None,
    env: Mapping[str, str] | None = None,
) -> None:
    """Make a shared library. A call between its functions never reaches a namesake outside it."""
    binding = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-Wl,-Bsymbolic"]
    flags = ["-shared", "-fPIC", "-pthread", *binding]
    run([*command, *flags, "-o", output, *map(as_operand, inputs), *options, "-lm"], cwd, env)


def as_operand(path: PathLike) -> str:
    """`path`, written so that a tool cannot take it for an option."""
    text = os.fspath(path)
    return f"./{text}" if text.startswith(("-", "@")) else text
