"""C compilers, which also link. Only the target "c" and exported libraries need one."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tensormill.base.errors import TVMError, UnsupportedError
from tensormill.base.extras import install_command, is_installed
from tensormill.base.files import PathLike
from tensormill.base.host import architecture, host_cpu

_INSTALL = f"install gcc or clang, name one in CC, or run: {install_command('ziglang')}"
# Unlike the others, it would use every instruction of this CPU.
_ZIG = (sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline")


class ToolchainError(TVMError):
    """A compiler or linker is missing, or has failed."""


class MissingTool(ToolchainError, UnsupportedError):
    """This machine has no compiler or linker for the job."""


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
    if is_installed("ziglang"):
        return list(_ZIG)
    raise MissingTool(f"{purpose} needs a C compiler, and there is none", hint=_INSTALL)


def system_of(triple: str) -> str | None:
    """ "linux", "macos", or None where code runs with no operating system."""
    return "linux" if "-linux" in triple else "macos" if "-apple" in triple else None


def compiler_for(triple: str, purpose: str, cc: str | None = None, links: bool = True) -> list[str]:
    """A command that compiles C for `triple`. `cc` is the user's choice, and is taken as it is.

    That in CC serves if it is for this platform. Then come a cross gcc, clang, and the extra.
    """
    if cc:
        return command_of(cc)
    if _platform(triple) == _platform(host_cpu().triple):
        return compiler(purpose)
    named = system_compiler() if os.environ.get("CC", "").strip() else None
    if named and _platform(run([*named, "-dumpmachine"]).strip()) == _platform(triple):
        return named
    family, system, library = _platform(triple)
    if library == "android":  # any other compiler would link it with the wrong C library
        raise MissingTool(
            f"{purpose} for {triple} needs the compiler of Android's NDK",
            hint=f"name its {family}-linux-android*-clang with --cc, or in CC",
        )
    abi = triple.rpartition("-")[2]
    gnu = f"{family}-linux-{abi if abi.startswith(('gnu', 'musl')) else 'gnu'}"
    if system == "linux" and (gcc := shutil.which(f"{gnu}-gcc")):
        return [gcc]
    if clang := llvm_tool("clang"):
        command = [clang, f"--target={triple}", "-Wno-unused-command-line-argument"]
        if not links or (system == "macos" and sys.platform == "darwin"):
            return command
        if linker := llvm_tool("ld64.lld" if system == "macos" else "ld.lld"):
            return [*command, "-fuse-ld=lld", f"--ld-path={linker}"]
    if system and is_installed("ziglang"):
        return [*_ZIG, "-target", gnu if system == "linux" else f"{family}-macos"]
    hint = "install clang and lld"
    if system == "linux":
        hint = f"install gcc-{gnu.replace('_', '-')}, or clang and lld with the target's C library"
    if system:
        hint += f", or run: {install_command('ziglang')}"
    lacking = "linker" if clang else "C compiler"
    raise MissingTool(f"{purpose} for {triple} needs a {lacking}, and there is none", hint=hint)


def llvm_tool(name: str) -> str | None:
    """The path of a tool such as "clang" or "wasm-ld": the newest "clang-22", or else "clang"."""
    found = [path for folder in os.get_exec_path() for path in Path(folder).glob(f"{name}-[0-9]*")]
    versions = {
        int(match[1])
        for path in found
        if (match := re.fullmatch(rf"{re.escape(name)}-(\d+)", path.name))
    }
    names = [*(f"{name}-{version}" for version in sorted(versions, reverse=True)), name]
    return next(filter(None, map(shutil.which, names)), None)


def _platform(triple: str) -> tuple[str, str | None, str | None]:
    """The architecture, the system, and the C library if it is not the system's usual one."""
    library = next((name for name in ("android", "musl") if name in triple), None)
    return architecture(triple), system_of(triple), library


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
    triple: str | None = None,
) -> None:
    """Make a shared library. A call between its functions never reaches a namesake outside it."""
    is_for_macos = system_of(triple or host_cpu().triple) == "macos"
    binding = ["-undefined", "dynamic_lookup"] if is_for_macos else ["-Wl,-Bsymbolic"]
    lacks_sdk = is_for_macos and sys.platform != "darwin"
    libraries = ["-nostdlib"] if lacks_sdk else ["-pthread", "-lm"]
    flags = ["-shared", "-fPIC", *binding]
    run([*command, *flags, "-o", output, *map(as_operand, inputs), *options, *libraries], cwd, env)


def as_operand(path: PathLike) -> str:
    """`path`, written so that a tool cannot take it for an option."""
    text = os.fspath(path)
    return f"./{text}" if text.startswith(("-", "@")) else text
