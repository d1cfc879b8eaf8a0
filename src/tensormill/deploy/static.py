"""The C API over a model that has one static arena: what plain C and firmware have in common."""

from __future__ import annotations

import math
from string import Template

from tensormill.base.dtype import DataType
from tensormill.codegen.c.names import string_literal
from tensormill.deploy import c_api
from tensormill.deploy.interface import Interface
from tensormill.driver.static import StaticProgram
from tensormill.runtime import TensorSpec


def header(interface: Interface, program: StaticProgram, machine: str) -> str:
    declared = Template(c_api.part("static_arena.h", interface.prefix))
    return c_api.header(interface, machine, declared.substitute(size=program.arena_size))


def source(
    interface: Interface, program: StaticProgram, header: str, model: str, symbol: str, *more: str
) -> str:
    """`header` is its text, or a line that includes it. `model` is C that declares `tm_context`.

    `symbol` is the program's main function, which takes the addresses in `more` last.
    """
    ports = range(len(interface.inputs) + len(interface.outputs))
    addresses = ["&arena", *(f"data[{port}]" for port in ports), *more]
    prototype = f"int32_t {symbol}(tm_context *{', void *' * len(addresses)});"
    return Template(c_api.part("static_api.c", interface.prefix)).substitute(
        header=header,
        ports=_ports(interface, program),
        model=f"{model}\n{prototype}",
        shared=c_api.shared_source(interface.prefix),
        call=f"{symbol}(&context->state, {', '.join(addresses)})",
    )


def _ports(interface: Interface, program: StaticProgram) -> str:
    shapes: list[str] = []
    rows: list[str] = []

    def describe(spec: TensorSpec, label: str, offset: int) -> None:
        size, rank, at = DataType(spec.dtype).itemsize, len(spec.shape), len(rows)
        listed = ", ".join(map(str, spec.shape or [0]))
        shapes.append(f"static const int64_t shape{at}[] = {{{listed}}};")
        texts = f"{string_literal(spec.name)}, {string_literal(spec.dtype)}"
        info = f"{{{texts}, {size}, {rank}, shape{at}, no_names}}"
        size *= math.prod(map(int, spec.shape))
        rows.append(f"  {{{info}, {string_literal(label)}, {size}, {offset}}},")

    for port in interface.inputs:
        describe(port.spec, repr(port.spec.name), 0)
    for port, offset in zip(interface.outputs, program.output_offsets, strict=True):
        describe(port.spec, f"the output {port.spec.name!r}", offset)
    names = f"static const char *const no_names[{interface.max_rank}] = {{NULL}};"
    return "\n".join([names, *shapes, "static const Port ports[PORTS] = {", *rows, "};"])
