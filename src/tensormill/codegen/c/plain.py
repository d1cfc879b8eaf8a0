"""A program of kernels as one file of strict C99, which compiles without a warning."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tensormill import tir
from tensormill.base.dtype import DataType
from tensormill.codegen.c.dialect import C
from tensormill.codegen.c.module import define
from tensormill.codegen.c.names import Names, readable
from tensormill.codegen.c.writer import Binding, Code, ModuleWriter
from tensormill.ir import IRModule, walk
from tensormill.lowering.buffer_uses import escaping_data
from tensormill.runtime.abi import SHOWN_VALUES
from tensormill.tir import PrimFunc

# All that the kernels use of a context.
CONTEXT = f"""\
typedef struct {{
  int failed;
  const char *message, *place;
  int64_t shown[{SHOWN_VALUES}];
}} tm_context;"""

_PREAMBLE = """\
#include <stdbool.h>
#include <stdint.h>

// Each product and each sum is rounded as it is written.
#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif defined(__GNUC__) && !defined(__STRICT_ANSI__)
#pragma GCC optimize("fp-contract=off")
#endif

// The arena holds other types at other times, so no access may move from one kernel to the next.
#if defined(__GNUC__)
#define TM_BARRIER() __asm__ volatile("" : : : "memory")
#else
#define TM_BARRIER()
#endif
"""

C99 = replace(
    C, name="C99", preamble=_PREAMBLE, array_qualifier="", is_strict=True,
    round_calls="TM_BARRIER();",
    reserved_pattern=rf"{C.reserved_pattern}|TM_\w*|(kernel|weights)_\w*",
)  # fmt: skip
_COPY = """\
static void tensormill_copy(void* restrict to, const void* restrict from, int64_t bytes) {
  for (int64_t at = 0; at < bytes; ++at) ((char*)to)[at] = ((const char*)from)[at];
}"""
_PER_LINE = {1: 20, 2: 12, 4: 6, 8: 4}  # numbers, by their size
_DEFINITION = re.compile(r"(?:const \w+|\w+\* const|(?!return)\w+(?= \w+\[\d+\];)) (\w+)")


def program_text(
    mod: IRModule, main: str, symbol: str, weights: Sequence[tir.Var], weights_file: str
) -> str:
    """Only `main` is visible, as `symbol`. Its parameters in `weights` are arrays of that file."""
    module, functions = _StrictWriter(C99, has_fma=False), mod.functions_of(PrimFunc)
    names = Names(C, [])
    module.functions = {name: names.fresh(name.replace("_fused_", "_")) for name in functions}
    module.imported = f'#include "{weights_file}"'
    for name, func in functions.items():
        if name != main:
            head = f"static int32_t {module.functions[name]}"
            define(module, head, func, only_read=_only_read(func))
            module.definitions[-1] = _shapes(func) + _wrapped(module.definitions[-1])
    module.prototypes.clear()  # each is defined before it is called
    arrays = {var: Code(f"(void*){var.name}", Binding.PREFIX) for var in weights}
    define(module, f"int32_t {symbol}", functions[main], known=arrays)
    used = "\n".join(module.definitions)  # some were meant for values that `tidied` has dropped
    module.helpers = {name: text for name, text in module.helpers.items() if f"{name}(" in used}
    return module.text()


def _only_read(func: PrimFunc) -> set[tir.Buffer]:
    written = {x.buffer.data for x in walk(func.body, tir.BufferStore)} | escaping_data(func.body)
    return {x for handle, x in func.buffer_map.items() if written.isdisjoint((handle, x.data))}


def _wrapped(definition: str) -> str:
    head, _, body = definition.partition("\n")
    if len(head) > 100:
        head = head.replace("(", "(\n    ", 1).replace(", ", ",\n    ")
    return f"{head}\n{body}"


def _shapes(func: PrimFunc) -> str:
    def shown(extent: tir.PrimExpr) -> str:
        return str(extent.value) if isinstance(extent, tir.IntImm) else "?"

    return "".join(
        f"// {readable(x.name)}: {x.dtype}[{', '.join(map(shown, x.shape))}]\n"
        for x in func.buffers
    )


class _StrictWriter(ModuleWriter):
    def structures(self) -> str:
        return CONTEXT

    def support(self, name: str) -> str:
        if name == "tensormill_copy":
            self.helpers[name] = _COPY
        return super().support(name)

    def tidied(self, parameters: Sequence[str], lines: list[str]) -> list[str]:
        """Without the variables that nothing uses, and with a use of each parameter."""
        kept: list[str] = []
        used: list[set[str]] = [set()]  # by the rest of each open block, going backward
        for line in reversed(lines):
            code, depth = line.lstrip(), (len(line) - len(line.lstrip())) // 2
            while len(used) - 1 > depth:
                inner = used.pop()
                used[-1] |= inner
            used += [set() for _ in range(depth + 1 - len(used))]
            if (found := _DEFINITION.match(code)) and found[1] not in used[-1]:
                continue
            used[-1].update(re.findall(r"\w+", re.sub(r'"[^"]*"', "", code)))
            if found:
                used[-1].remove(found[1])
            kept.append(line)
        idle = [name for name in parameters if not any(name in names for names in used)]
        return [*(f"(void){name};" for name in idle), *reversed(kept)]


def array_text(name: str, array: np.ndarray) -> Iterator[str]:
    """The pieces of a constant array. What C has no literal for is given by its bits."""
    flat, dtype = array.reshape(-1), DataType(str(array.dtype))
    is_real = dtype in ("float32", "float64")
    if not (np.isfinite(flat).all() if is_real else flat.dtype.kind in "iu"):
        flat, is_real = flat.view(f"uint{8 * flat.itemsize}"), False
    element = DataType(str(flat.dtype))
    suffix = "" if element == "int64" else C.literal_suffixes.get(element, "")
    yield f"\n// {dtype}{list(array.shape)}{'' if element is dtype else ', as bits'}\n"
    yield f"static const {C.type_of(element)} {name}[{max(flat.size, 1)}] = {{\n"
    step = _PER_LINE[flat.itemsize]
    for start in range(0, flat.size, step << 12):
        numbers = flat[start : start + (step << 12)].astype(str).tolist()
        rows = (f"{suffix}, ".join(numbers[at : at + step]) for at in range(0, len(numbers), step))
        text = "".join(f"  {row}{suffix},\n" for row in rows)
        yield text.replace(str(-(2**63)), "INT64_MIN") if element == "int64" else text
    yield "};\n" if flat.size else "  0\n};\n"
