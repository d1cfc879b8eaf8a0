"""The header and the source of the C API, from the templates in `c/`.

The templates are written for the prefix `net`. The source is C99, and includes only the headers
that a freestanding compiler has.
"""

from __future__ import annotations

import ctypes
import re
from importlib import resources
from string import Template
from typing import Any

from tensormill.base.dtype import DataType
from tensormill.base.host import MAX_THREADS
from tensormill.base.version import __version__
from tensormill.codegen.c.names import string_literal
from tensormill.deploy.interface import Interface, Port
from tensormill.runtime import abi, graph_abi

_STRUCTURES = (abi.Context, abi.DLTensor, abi.Argument, graph_abi.Box, graph_abi.Run)
_CONSTANTS = {
    "DEVICE_CPU": abi.CPU,
    "KIND_INTEGER": abi.Kind.INTEGER,
    "KIND_TENSOR": abi.Kind.TENSOR,
    "SOURCE_NONE": graph_abi.Source.NONE,
    "SOURCE_OWN": graph_abi.Source.OWN,
    "MOST_THREADS": MAX_THREADS,
}
_INTEGERS = {ctypes.c_int32: "int32_t", ctypes.c_uint32: "uint32_t", ctypes.c_int64: "int64_t"}
_UNNAMED = "?"  # a dimension that depends on data


def part(name: str, prefix: str = "net") -> str:
    """A file of `c/`, under this prefix."""
    text = (resources.files(__package__) / "c" / name).read_text()
    return re.sub(
        r"\b(net|NET)_", lambda m: f"{prefix if m[1] == 'net' else prefix.upper()}_", text
    )


def shared_source(prefix: str) -> str:
    """What `api.c` and `static_api.c` have in common."""
    checks = Template(part("shared_api.c", prefix)).substitute(most_threads=MAX_THREADS)
    return f"{part('messages.c', prefix)}\n{checks}"


def header(interface: Interface, triple: str, constants: str = "") -> str:
    sides = (("input ", interface.inputs), ("output", interface.outputs))
    lines = (
        f" * {side} {at}  {_commented(str(port.spec))}"
        for side, ports in sides
        for at, port in enumerate(ports)
    )
    return Template(part("api.h", interface.prefix)).substitute(
        title=f"A model that tensormill {__version__} has compiled for {_commented(triple)}.",
        signature="\n".join(lines),
        input_count=len(interface.inputs),
        output_count=len(interface.outputs),
        constants=constants,
        max_rank=interface.max_rank,
    )


def source(
    interface: Interface, header: str, model: str, platform: str, message_size: int = 2048
) -> str:
    """`header` is its text, or a line that includes it.

    `model` is C that declares the function `entry` (an `abi.Entry`) and the array `weights`.
    `platform` defines the static functions of `heap.c` and `one_thread.c`, and `cpu_fault`.
    """
    constants = ", ".join(f"{name} = {int(value)}" for name, value in _CONSTANTS.items())
    return Template(part("api.c", interface.prefix)).substitute(
        header=header,
        shared=shared_source(interface.prefix),
        abi="\n".join([*map(structure_text, _STRUCTURES), f"enum {{ {constants} }};"]),
        ports=ports_table(interface),
        message_size=message_size,
        model=model,
        platform=platform,
    )


def _commented(text: str) -> str:
    """`text`, which can neither end a comment nor start one."""
    plain = ascii(text)[1:-1] if not text.isascii() or not text.isprintable() else text
    return re.sub(r"(?<=\*)/|(?<=/)\*|(?<=\?\?)/", lambda found: f" {found[0]}", plain)


def structure_text(structure: Any) -> str:
    def member(name: str, kind: Any) -> str:
        if issubclass(kind, ctypes.Array):
            return member(f"{name}[{kind._length_}]", kind._type_)
        return (
            f"  {kind.__name__ if kind in _STRUCTURES else _INTEGERS.get(kind, 'uint64_t')} {name};"
        )

    members = "\n".join(member(*field) for field in structure._fields_)
    return f"typedef struct {{\n{members}\n}} {structure.__name__};"


def ports_table(interface: Interface) -> str:
    """Dimensions of one name share its address."""
    names = {_UNNAMED: "unnamed"}
    tables: list[str] = []
    rows: list[str] = []

    def named(size: int | str) -> str:
        return names.setdefault(size, f"name{len(names)}") if isinstance(size, str) else "NULL"

    def describe(port: Port, label: str) -> None:
        spec, dtype, at = port.spec, DataType(port.spec.dtype), len(rows)
        shape, arrays = spec.shape[: max(port.rank, 0)], "NULL, NULL"
        if shape:
            sizes = ", ".join(str(size if isinstance(size, int) else -1) for size in shape)
            tables.append(f"static const int64_t shape{at}[] = {{{sizes}}};")
            listed = ", ".join(map(named, shape))
            tables.append(f"static const char *const dimensions{at}[] = {{{listed}}};")
            arrays = f"shape{at}, dimensions{at}"
        texts = f"{string_literal(spec.name)}, {string_literal(spec.dtype)}"
        info = f"{texts}, {dtype.itemsize}, {port.rank}, {arrays}"
        flags = f"{dtype.dlpack}, {port.is_written:d}, {port.is_boxed:d}"
        rows.append(f"  {{{{{info}}}, {string_literal(label)}, {flags}}},")

    for port in interface.inputs:
        describe(port, repr(port.spec.name))
    for port in interface.outputs:
        describe(port, f"the output {port.spec.name!r}")
    texts = [f"static const char {c}[] = {string_literal(name)};" for name, c in names.items()]
    return "\n".join([*texts, *tables, "static const Port ports[PORTS] = {", *rows, "};"])
