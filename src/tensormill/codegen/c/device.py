"""A device function as a kernel in OpenCL C, CUDA, HIP or Metal. This needs no driver."""

from __future__ import annotations

import re

from tensormill import tir
from tensormill.base.dtype import FLOAT16, FLOAT32, DataType
from tensormill.base.errors import UnsupportedError, located
from tensormill.codegen.c import device_intrinsics, intrinsics, wmma
from tensormill.codegen.c.arithmetic import infix
from tensormill.codegen.c.device_vectors import LOCAL_ALIGNMENT, VectorWriter
from tensormill.codegen.c.expressions import Lanes
from tensormill.codegen.c.gpu_dialects import DIALECTS
from tensormill.codegen.c.imports import defined_functions
from tensormill.codegen.c.writer import Code, ModuleWriter, converted, indented
from tensormill.ir import IRModule
from tensormill.lowering.effects import written_params
from tensormill.lowering.gpu.device_function import BLOCKS, THREADS
from tensormill.lowering.gpu.tensor_cores import FRAGMENT, Fragment
from tensormill.lowering.imports import IMPORT_C, imported_code
from tensormill.runtime.abi import DEVICE_ALIGNMENT
from tensormill.target import Target
from tensormill.target.tensor_cores import TILE_ALIGNMENT
from tensormill.tir import PrimExpr, PrimFunc, op
from tensormill.tir.stmt import walk_statements


def kernel_parts(name: str, func: PrimFunc, target: Target) -> tuple[str, ...]:
    """What the kernel needs, each piece after those that it uses, and then the kernel itself."""
    dialect = DIALECTS[target.kind.name]
    module = ModuleWriter(dialect, has_fma=True)
    imports = imported_code(IRModule({name: func}), IMPORT_C)
    module.provided = defined_functions("\n".join(imports), dialect)
    with located(func.span):
        kernel = KernelWriter(module, func).kernel(name)
    parts = [*imports, *module.helpers.values(), kernel]
    text = "\n".join(parts)
    needed = [line for word, line in dialect.extensions.items() if re.search(rf"\b{word}\b", text)]
    return (dialect.preamble, *needed, *parts)


class KernelWriter(VectorWriter):
    def __init__(self, module: ModuleWriter, func: PrimFunc) -> None:
        super().__init__(module, func)
        self.func = func
        self.allocations = {a.buffer_var: a for a in walk_statements(func.body, tir.Allocate)}
        self.fragments = {
            var: Fragment(*allocate.annotations[FRAGMENT])
            for var, allocate in self.allocations.items()
            if FRAGMENT in allocate.annotations
        }

    def kernel(self, name: str) -> str:
        parameters = [*self._tensors(name), *self._scalars(name), *self.dialect.last_parameters]
        for allocate in self.allocations.values():
            if allocate.storage_scope == "shared":
                self._declare_shared(allocate)
        self.statement(self.func.body)
        x, y, z = map(int, self.func.attrs[THREADS])
        head = self.dialect.kernel_head.format(name=name, threads=x * y * z, x=x, y=y, z=z)
        listed = ",".join(f"\n    {parameter}" for parameter in parameters)
        return "\n".join([f"{head}({listed}) {{", *indented(self.lines), "}"])

    def extent_of(self, tag: str) -> int:
        """The most that it may be."""
        index, axis = tag.split(".")
        return int(self.func.attrs[THREADS if index == "threadIdx" else BLOCKS]["xyz".index(axis)])

    def _tensors(self, kernel: str) -> list[str]:
        func, parameters = self.func, []
        written = written_params({kernel: func})[kernel]
        for number, buffer in enumerate(func.buffers):
            self.scopes[buffer.data] = "global"
            if number not in written:
                self.constant_arrays.add(buffer.data)
            name, pointer = (
                self.names.fresh(buffer.name),
                self.pointer_type(buffer.data, buffer.dtype),
            )
            self.name_array(buffer.data, Code(name), buffer.dtype)
            # What is written may pass between threads, which the promise would not allow.
            is_apart = func.attrs.get("tir.noalias") and number not in written
            declared = f"{pointer} {self.dialect.no_alias}" if is_apart else pointer
            if self.dialect.takes_offsets:
                base, offset = (self.names.fresh(f"{name}_{part}") for part in ("base", "offset"))
                parameters.append(f"{self.pointer_to(buffer.data, 'char')} {base}, long {offset}")
                self.do(f"{declared} {name} = ({pointer})({base} + {offset});")
            else:
                spell = self.dialect.tensor_parameter.format
                parameters.append(spell(pointer=declared, name=name, number=number))
        return parameters

    def _scalars(self, kernel: str) -> list[str]:
        together, declarations = self.dialect.scalars_parameter, []
        for var in self.func.params[len(self.func.buffers) :]:
            name = self.names.fresh(var.name)
            self.variables[var] = [Code(f"tm_scalars.{name}" if together else name)]
            declarations.append(f"{self.dialect.type_of(var.dtype)} {name}")
        if not (together and declarations):
            return declarations
        struct, members = f"tm_scalars_of_{kernel}", "".join(f"  {d};\n" for d in declarations)
        self.module.helpers[struct] = f"struct {struct} {{\n{members}}};"
        return [together.format(type=struct, number=len(self.func.buffers))]

    def _declare(self, allocate: tir.Allocate) -> str:
        var, dtype = allocate.buffer_var, allocate.dtype
        count = max((op.const_int(op.product(allocate.extents)) or 0) * dtype.lanes, 1)
        if var in self.fragments:
            self.module.helpers["wmma"] = wmma.HEADER
            element = wmma.fragment_type(self, self.fragments[var])
        else:
            element = self.dialect.type_of(dtype, in_memory=True)
        self.name_array(var, name := Code(self.names.fresh(var.name)), dtype)
        return f"{element} {name}[{count}]"

    def _declare_shared(self, allocate: tir.Allocate) -> None:
        """OpenCL takes these only at the top of a kernel."""
        aligned = (
            f"__attribute__((aligned({TILE_ALIGNMENT if self.fragments else DEVICE_ALIGNMENT})))"
        )
        self.do(f"{self.dialect.shared_qualifier} {self._declare(allocate)} {aligned};")
        self.scopes[allocate.buffer_var] = "shared"

    def _allocate(self, allocate: tir.Allocate) -> None:
        if allocate.storage_scope != "shared":
            is_cast = self.dialect.has_vectors and allocate.buffer_var in self.vector_arrays
            aligned = f" __attribute__((aligned({LOCAL_ALIGNMENT})))" if is_cast else ""
            self.do(f"{self._declare(allocate)}{aligned};")
        self.statement(allocate.body)

    def _compute(self, expr: PrimExpr) -> Lanes:
        match expr:
            case tir.Cast(dtype, tir.Div(tir.Cast(_, a), b) | tir.Mod(tir.Cast(_, a), b)):
                is_index = a.dtype is dtype and dtype in self.offset_types
                if is_index and b.dtype == f"u{dtype}" and 0 < (op.const_int(b) or 0) < 2**31:
                    return [self._divided(a, b, isinstance(expr.value, tir.Mod))]
        return super()._compute(expr)

    def _divided(self, index: PrimExpr, divisor: PrimExpr, is_remainder: bool) -> Code:
        """`int(uint(index) / divisor)`, which is everywhere in a kernel, with fewer casts."""
        code, n = self.value(index), op.const_int(divisor) or 1
        low, high = code.bounds or index.dtype.limits
        bounds = (0, n - 1) if is_remainder else (0, high // n) if low >= 0 else None
        if n.bit_count() == 1 and bounds is not None:
            symbol, operand = ("&", n - 1) if is_remainder else (">>", n.bit_length() - 1)
            return infix(code, symbol, Code(str(operand)))._replace(bounds=bounds)
        unsigned = infix(code, "%" if is_remainder else "/", self.value(divisor))
        return converted(self.dialect.type_of(index.dtype), unsigned, bounds)

    def _call(self, call: tir.Call) -> Lanes:
        return intrinsics.emit(self, call, device_intrinsics.EMITTERS)

    def cast(self, code: Code, source: DataType, dtype: DataType) -> Code:
        if (source, dtype) in ((FLOAT16, FLOAT32), (FLOAT32, FLOAT16)):
            kind = "from_half" if source is FLOAT16 else "to_half"
            return self.operation(kind, source, code, result=dtype)
        return super().cast(code, source, dtype)

    def failure(self, message: str, *shown: Code) -> str:
        raise UnsupportedError("a kernel's checks must be lowered to rows of its first tensor")
