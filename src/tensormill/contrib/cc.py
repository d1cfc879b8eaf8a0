"""Running the system's C compiler, linker and archiver."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensormill.base import toolchain
from tensormill.base.errors import InvalidValueError
from tensormill.base.files import PathLike, reading, writing
from tensormill.base.temporary import temporary_folder

__all__ = [
    "create_executable", "create_shared", "create_staticlib", "cross_compiler", "get_cc",
    "get_target_by_dump_machine",
]  # fmt: skip

Files = PathLike | Sequence[PathLike]


def get_cc() -> str | None:
    """The system's C compiler, if it has one."""
    command = toolchain.system_compiler()
    return None if command is None else command[0] if len(command) == 1 else shlex.join(command)


def create_shared(
    output: PathLike,
    objects: Files,
    options: Sequence[str] | None = None,
    cc: str | None = None,
    cwd: PathLike | None = None,
    ccache_env: Mapping[str, str] | None = None,
) -> None:
    """Make a shared library of object files and sources."""
    command, env = _compiler(cc, ccache_env)
    with _replacing(output, cwd) as partial:
        toolchain.link_shared(command, partial, _listed(objects), _listed(options), cwd, env)


def create_executable(
    output: PathLike,
    objects: Files,
    options: Sequence[str] | None = None,
    cc: str | None = None,
    cwd: PathLike | None = None,
    ccache_env: Mapping[str, str] | None = None,
) -> None:
    command, env = _compiler(cc, ccache_env)
    inputs = map(toolchain.as_operand, _listed(objects))
    with _replacing(output, cwd) as partial:
        flags = [*_listed(options), "-pthread", "-lm"]
        toolchain.run([*command, "-o", partial, *inputs, *flags], cwd, env)


def create_staticlib(output: PathLike, inputs: Files, ar: str | None = None) -> None:
    command = toolchain.command_of(ar or "ar")
    with _replacing(output, None) as partial:
        toolchain.run([*command, "-crs", partial, *map(toolchain.as_operand, _listed(inputs))])


def get_target_by_dump_machine(compiler: str | None) -> Callable[[], str | None]:
    """A function that asks `compiler` for the triple that it generates code for."""

    def get_target_triple() -> str | None:
        if compiler is None:
            return None
        return toolchain.run([*toolchain.command_of(compiler), "-dumpmachine"]).strip()

    return get_target_triple


def cross_compiler(
    compile_func: str | Callable[..., Any],
    options: Sequence[str] | None = None,
    output_format: str | None = None,
    get_target_triple: Callable[[], str | None] | None = None,
    add_files: Sequence[PathLike] | None = None,
) -> Callable[..., Any]:
    """An `fcompile` for `export_library`, from a compiler's name or from such a function."""
    fixed = _listed(options)
    link: Callable[..., Any] = create_shared if isinstance(compile_func, str) else compile_func
    chosen = {"cc": compile_func} if isinstance(compile_func, str) else {}
    output_format = output_format or getattr(link, "output_format", None)
    if output_format is None:
        raise InvalidValueError("cross_compiler needs output_format for this function")

    def fcompile(output: PathLike, objects: Files, options: Sequence[str] | None = None) -> Any:
        files = [*_listed(objects), *_listed(add_files)]
        return link(output, files, options=[*fixed, *_listed(options)], **chosen)

    triple = (
        get_target_by_dump_machine(compile_func)
        if isinstance(compile_func, str)
        else getattr(link, "get_target_triple", None)
    )
    vars(fcompile).update(
        output_format=output_format, get_target_triple=get_target_triple or triple
    )
    return fcompile


vars(create_shared).update(
    output_format="so", get_target_triple=lambda: get_target_by_dump_machine(get_cc())()
)


def _compiler(
    cc: str | None, ccache_env: Mapping[str, str] | None
) -> tuple[list[str], dict[str, str] | None]:
    command = toolchain.command_of(cc) if cc else toolchain.compiler("linking")
    if ccache_env is None:
        return command, None
    return ["ccache", *command], {**os.environ, **ccache_env}


def _listed(items: Files | None) -> list[str]:
    if isinstance(items, str | os.PathLike):
        return [os.fspath(items)]
    return [os.fspath(item) for item in items or ()]


@contextmanager
def _replacing(output: PathLike, cwd: PathLike | None) -> Iterator[Path]:
    """A path for a tool to write to. Only a finished file takes the place of `output`."""
    with writing(Path(cwd or "", output)) as file, temporary_folder() as folder:
        partial = Path(folder, Path(output).name)
        yield partial
        with reading(partial) as made:
            file.write(made.read())
        os.fchmod(file.fileno(), partial.stat().st_mode)
