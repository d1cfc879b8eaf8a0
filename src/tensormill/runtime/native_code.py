"""Object code, and loading it into this process without a linker."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from tensormill.base.errors import TVMError, UnsupportedError
from tensormill.base.forking import Lock
from tensormill.base.host import architecture, host_cpu, llvm
from tensormill.base.memory import require_room
from tensormill.base.version import __version__
from tensormill.runtime.abi import ABI_VERSION, SUPPORT_SYMBOLS
from tensormill.runtime.gpu.device_code import DeviceCode

_lock = Lock()
_support: Any = None


class Source(Protocol):
    """What the first object was compiled from. A format is `language`, "s" or "o"."""

    kernels: tuple[bytes, ...]  # the other objects

    @property
    def language(self) -> str: ...

    def text(self, fmt: str) -> str: ...

    def standalone(self, fmt: str, description: bytes) -> bytes:
        """A file that holds the support library and a library's description too."""


@dataclass(frozen=True)
class NativeCode:
    triple: str
    features: tuple[str, ...]  # of the CPU, which the code may use
    support: bytes  # the thread pool and its neighbours; the first copy loaded serves the process
    objects: Sequence[bytes]
    entries: dict[str, str]  # the symbol of each function that can be called
    source: Source | None = None
    externs: tuple[str, ...] = ()  # the C functions that the code calls by name
    # What `graph_calls` must know of the entry points that are graphs; see docs/formats.md.
    graphs: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    device: DeviceCode | None = field(default=None, kw_only=True)  # the kernels that it launches

    def manifest(self) -> dict[str, Any]:
        """What a file must say of the code, as JSON."""
        return {
            "written_by": __version__,
            "abi_version": ABI_VERSION,
            "triple": self.triple,
            "cpu_features": self.features,
            "entries": self.entries,
            "graphs": self.graphs,
            "device": self.device and self.device.to_json(),
        }

    @classmethod
    def from_manifest(
        cls, manifest: Mapping[str, Any], support: bytes, objects: Sequence[bytes]
    ) -> Self:
        features, entries = tuple(manifest["cpu_features"]), dict(manifest["entries"])
        return cls(
            manifest["triple"], features, support, objects, entries,
            graphs=manifest["graphs"], device=DeviceCode.from_json(manifest["device"]),
        )  # fmt: skip

    def require_runnable(self) -> None:
        """Refuse code that would meet an illegal instruction here."""
        host = host_cpu()
        systems = {"linux" in triple for triple in (self.triple, host.triple)}
        hint = "compile the model on this machine, or for a target that this machine matches"
        if architecture(self.triple) != architecture(host.triple) or len(systems) > 1:
            raise UnsupportedError(
                f"the code was compiled for {self.triple}, and this machine is {host.triple}",
                hint=hint,
            )
        if host.features and (missing := sorted(set(self.features) - host.features)):
            raise UnsupportedError(
                f"the code was compiled for another CPU: this one lacks {', '.join(missing)}",
                hint=hint,
            )

    def load(self) -> Any:
        """A table from symbol to address. The code stays in memory for as long as the table."""
        self.require_runnable()
        imports, objects = self.shared_support(), tuple(self.objects)
        try:
            return _link(objects, imports, self.entries.values())
        except TVMError:  # LLVM's error does not say what it lacked
            if missing := [name for name in self.externs if not hasattr(ctypes.CDLL(None), name)]:
                raise TVMError(
                    f"this process has no C function called {', '.join(map(repr, missing))}",
                    hint="load its library first, with ctypes.CDLL(path, ctypes.RTLD_GLOBAL)",
                ) from None
            raise

    def shared_support(self) -> dict[str, int]:
        """The addresses of the support functions that serve this process."""
        global _support
        with _lock:
            if _support is None:
                _support = _link([self.support], {}, SUPPORT_SYMBOLS)
            return {name: _support[name] for name in SUPPORT_SYMBOLS}


def _link(objects: Any, imports: dict[str, int], exports: Any) -> Any:
    builder = llvm().JITLibraryBuilder().add_current_process()
    require_room((16 << 20) + 8 * sum(map(len, objects)), "link the code")
    for image in objects:
        builder.add_object_img(image)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    try:
        # An engine never forgets a library, so each has its own, which lives as long as the table.
        with llvm().create_lljit_compiler(use_jit_link=True) as engine:
            return builder.link(engine, "tensormill")
    except RuntimeError as error:
        raise TVMError(f"the generated code cannot be loaded: {error}") from error
