"""A lowered module as C, for a CPU."""

from __future__ import annotations

from collections.abc import Container, Mapping
from types import MappingProxyType

from tensormill.codegen.c import intrinsics
from tensormill.codegen.c.dialect import C, Dialect
from tensormill.codegen.c.imports import defined_functions, made_private
from tensormill.codegen.c.names import mangled
from tensormill.codegen.c.statements import StatementWriter
from tensormill.codegen.c.writer import Code, ModuleWriter, indented
from tensormill.ir import IRModule
from tensormill.lowering.imports import IMPORT_C, imported_code
from tensormill.target import Target
from tensormill.tir import Buffer, PrimFunc, Var


def module_text(mod: IRModule, target: Target, dialect: Dialect = C) -> str:
    """The lowered functions of `mod`, with the signatures that they have in every back end."""
    module = ModuleWriter(dialect, "fma" in target.features or target.architecture == "aarch64")
    functions = mod.functions_of(PrimFunc)
    has_entries = any("global_symbol" in func.attrs for func in functions.values())
    for name, func in functions.items():
        # Without an entry point, the module is a kernel that another one will call.
        is_local = has_entries and "global_symbol" not in func.attrs
        body = name.removeprefix("body.")
        module.functions[name] = (
            f"tm_body_{mangled(body)}" if is_local and body != name else symbol_of(name, func)
        )
    sources = imported_code(mod, IMPORT_C)
    module.provided = defined_functions("\n".join([dialect.preamble, *sources]), dialect)
    if sources and not has_entries:
        sources = [made_private(sources, next(iter(module.functions.values())), dialect)]
    module.imported = "\n".join(sources)
    for name, func in functions.items():
        is_local = has_entries and "global_symbol" not in func.attrs
        qualifier = dialect.local_qualifier if is_local else dialect.exported_qualifier
        define(module, f"{qualifier}int32_t {module.functions[name]}", func)
    return module.text()


def symbol_of(name: str, func: PrimFunc) -> str:
    """Each has a prefix, so that a function called `exp` or `free` does not hide libc's."""
    is_entry = "global_symbol" in func.attrs
    return f"tm_entry_{mangled(name)}" if is_entry else intrinsics.function_symbol(name)


def define(
    module: ModuleWriter,
    head: str,
    func: PrimFunc,
    only_read: Container[Buffer] = (),
    known: Mapping[Var, Code] = MappingProxyType({}),
) -> None:
    """The parameters in `known` have those values, and are not passed."""
    writer, dialect = StatementWriter(module, func), module.dialect
    parameters = ["tm_context* context"]
    for var in (*func.params, *func.shape_vars):
        if var in known:
            writer.variables[var] = [known[var]]
        elif (buffer := func.buffer_map.get(var)) is not None:
            name = Code(writer.names.fresh(buffer.name))
            for handle in (var, buffer.data):
                writer.name_array(handle, name, buffer.dtype)
            exclusive = f"{dialect.no_alias} " if func.attrs.get("tir.noalias") else ""
            element = "const " * (buffer in only_read) + dialect.type_of(buffer.dtype, True)
            parameters.append(f"{element}* {exclusive}{name}")
        else:
            lanes = [Code(writer.names.fresh(var.name)) for _ in range(var.dtype.lanes)]
            writer.variables[var] = lanes
            parameters += [f"{dialect.type_of(var.dtype)} {name}" for name in lanes]
    writer.statement(func.body)
    signature = f"{head}({', '.join(parameters)})"
    names = [parameter.rpartition(" ")[2] for parameter in parameters]
    body = indented(module.tidied(names, [*writer.prologue, *writer.lines, "return 0;"]))
    module.prototypes.append(f"{signature};")
    module.definitions.append("\n".join([f"{signature} {{", *body, "}"]))
