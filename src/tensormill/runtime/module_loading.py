"""Loading a shared library that `Module.export_library` wrote."""

from __future__ import annotations

import ctypes
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from tensormill.base import toolchain
from tensormill.base.errors import FileError, UnsupportedError
from tensormill.base.files import PathLike, reading
from tensormill.base.memory import needing_memory
from tensormill.base.temporary import temporary_folder
from tensormill.runtime import library_file, ndarray, object_archive
from tensormill.runtime.abi import POOL_POINTER
from tensormill.runtime.module import Module
from tensormill.runtime.native_code import NativeCode


class _Addresses(dict[str, int]):
    """Those of a library's symbols. The library stays loaded for as long as this table."""

    def keep(self, library: ctypes.CDLL) -> None:
        # Not at exit, when a daemon thread may still be running its code.
        handle = ctypes.c_void_p(library._handle)
        weakref.finalize(self, ctypes.CDLL(None).dlclose, handle).atexit = False


@dataclass(frozen=True)
class _SharedLibrary(NativeCode):
    addresses: _Addresses = field(default_factory=_Addresses)

    def load(self) -> Any:
        return self.addresses

    def __getstate__(self) -> NoReturn:
        raise UnsupportedError(
            "a module that was loaded from a library cannot be pickled",
            hint="pass its path, and call load_module in each process",
        )


@needing_memory("load the library")
def load_module(path: PathLike, fmt: str = "", *, threads: int | None = None) -> Module:
    """Load a library. It is checked first, and the file may be replaced afterwards.

    A .o or .tar file is linked here, which needs a C compiler.
    """
    if fmt not in ("", "so", "dylib", "dso", "o", "tar"):
        raise UnsupportedError(f"cannot load the format {fmt!r}", hint="use export_library")
    with reading(path) as file:
        content = file.read()
    parts = _unlinked(content, path, fmt or Path(path).suffix[1:])
    if parts is None:
        manifest, sections = library_file.read(content, path)
    else:
        manifest, sections = library_file.read_description(b"".join(x for _, x in parts), path)
    constants, support = sections
    code = _SharedLibrary.from_manifest(manifest, support, ())
    code.require_runnable()
    library = _open(content if parts is None else _linked(parts), path)
    code.addresses.keep(library)
    for name, symbol in code.entries.items():
        try:
            code.addresses[symbol] = ctypes.cast(library[symbol], ctypes.c_void_p).value or 0
        except AttributeError:
            raise FileError(f"{path} lacks the code of {name!r}, or hides it") from None
    if hasattr(library, POOL_POINTER):  # or else it runs its parallel loops serially
        pool = code.shared_support()["tensormill_parallel_for"]
        ctypes.c_void_p.in_dll(library, POOL_POINTER).value = pool
    aligned = np.asarray(ndarray.empty((len(constants),), "uint8"))
    aligned[:] = np.frombuffer(constants, np.uint8)
    return Module(code, aligned, threads)


def _unlinked(content: bytes, path: PathLike, fmt: str) -> list[tuple[str, bytes]] | None:
    """The suffix and the content of each file to link, or None for a library."""
    if fmt == "tar":
        return object_archive.read(content, path)
    return [(".o", content)] if fmt == "o" else None


def _linked(parts: list[tuple[str, bytes]]) -> bytes:
    with temporary_folder() as folder:
        paths = [Path(folder, f"{at}{suffix}") for at, (suffix, _) in enumerate(parts)]
        for path, (_, content) in zip(paths, parts):
            path.write_bytes(content)
        output = Path(folder, "library.so")
        toolchain.link_shared(toolchain.compiler("loading object files"), output, paths)
        return output.read_bytes()


def _open(content: bytes, path: PathLike) -> ctypes.CDLL:
    """The system knows a library by its path, and would serve old code. So it gets a copy."""
    copy = Path("library.so")
    try:
        with temporary_folder() as folder:
            copy = Path(folder, copy)
            copy.write_bytes(content)
            return ctypes.CDLL(str(copy))
    except OSError as error:
        reason = str(error).removeprefix(f"{copy}: ")
        hint = "TMPDIR must allow programs to run" if "map segment" in reason else None
        raise FileError(f"cannot load {path}: {reason}", hint=hint) from error
