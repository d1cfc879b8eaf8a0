"""A device function as a kernel in OpenCL C, CUDA, HIP or Metal. This needs no driver."""

from __future__ import annotations

import math
import re

from tensormill import tir
from tensormill.base.dtype import FLOAT16, FLOAT32, DataType
from tensormill.base.errors import UnsupportedError, located
from tensormill.codegen.c import device_intrinsics, intrinsics
from tensormill.codegen.c.device_vectors import VectorWriter
from tensormill.codegen.c.expressions import Lanes
from tensormill.codegen.c.gpu_dialects import DIALECTS
from tensormill.codegen.c.imports import defined_functions
from tensormill.codegen.c.writer import Code, ModuleWriter, indented
from tensormill.ir import IRModule
from tensormill.lowering.effects import written_params
from tensormill.lowering.gpu.device_function import THREADS
from tensormill.lowering.imports import IMPORT_C, imported_code
from tensormill.target import Target
from tensormill.tir import PrimFunc, op
from tensormill.tir.stmt import walk_statements

_MOST_BLOCKS = {"x": 2**31 - 1, "y": 2**16 - 1, "z": 2**16 - 1}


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
        self.threads = dict(zip("xyz", map(int, func.attrs[THREADS]), strict=True))

    def kernel(self, name: str) -> str:
        parameters = [*self._tensors(name), *self._scalars(name), *self.dialect.last_parameters]
        for allocate in walk_statements(self.func.body, tir.Allocate):
            if allocate.storage_scope == "shared" and allocate.buffer_var not in self.scopes:
                self._declare_shared(allocate)
        self.statement(self.func.body)
        threads = math.prod(self.threads.values())
        head = self.dialect.kernel_head.format(name=name, threads=threads, **self.threads)
        listed = ",".join(f"\n    {parameter}" for parameter in parameters)
        return "\n".join([f"{head}({listed}) {{", *indented(self.lines), "}"])

    def extent_of(self, tag: str) -> int:
        index, axis = tag.split(".")
        return (self.threads if index == "threadIdx" else _MOST_BLOCKS)[axis]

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

    def _declare_shared(self, allocate: tir.Allocate) -> None:
        """OpenCL takes these only at the top of a kernel."""
        var, dtype = allocate.buffer_var, allocate.dtype
        count = max((op.const_int(op.product(allocate.extents)) or 0) * dtype.lanes, 1)
        with located(allocate.span):
            name, element = self.names.fresh(var.name), self.dialect.type_of(dtype, in_memory=True)
        self.do(self.dialect.shared_array.format(declaration=f"{element} {name}[{count}]"))
        self.scopes[var] = "shared"
        self.name_array(var, Code(name), dtype)

    def _allocate(self, allocate: tir.Allocate) -> None:
        if allocate.storage_scope == "shared":
            self.statement(allocate.body)
        else:
            super()._allocate(allocate)

    def _call(self, call: tir.Call) -> Lanes:
        return intrinsics.emit(self, call, device_intrinsics.EMITTERS)

    def cast(self, code: Code, source: DataType, dtype: DataType) -> Code:
        if (source, dtype) in ((FLOAT16, FLOAT32), (FLOAT32, FLOAT16)):
            kind = "widen" if source is FLOAT16 else "narrow"
            return self.operation(kind, source, code, result=dtype)
        return super().cast(code, source, dtype)

    def failure(self, message: str, *shown: Code) -> str:
        raise UnsupportedError("a kernel's checks must be lowered to rows of its first tensor")
