"""Which functions a function calls, and through which of its parameters it may write."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tensormill.base.dtype import HANDLE
from tensormill.ir import IRModule, walk
from tensormill.tir import BufferLoad, BufferStore, Call, PrimExpr, PrimFunc, Var, builtin, op
from tensormill.tir.expr import Let, StringImm
from tensormill.tir.stmt import LetStmt

# An attribute: the positions of parameters that are only read, although their addresses escape.
ONLY_READ = "only_read_params"

_WRITE_MASK = 2
EXTERN_CALLS = (builtin.CALL_EXTERN, builtin.CALL_PURE_EXTERN)
# What is given to these may be written: by code that we cannot see, or through an integer.
_ESCAPES = (
    *EXTERN_CALLS, builtin.CALL_LLVM_INTRIN, builtin.CALL_PACKED, builtin.REINTERPRET, builtin.RET,
    builtin.STORE_MATRIX,
)  # fmt: skip


def callee_name(call: Call) -> str:
    name = call.args[0]
    assert isinstance(name, StringImm)
    return name.value


def callees(func: PrimFunc) -> set[str]:
    return {callee_name(c) for c in walk(func.body, Call) if c.op is builtin.CALL_FUNCTION}


def externs(mod: IRModule) -> tuple[str, ...]:
    """The C functions that `mod` calls by name."""
    calls = (call for func in mod.functions_of(PrimFunc).values() for call in walk(func.body, Call))
    return tuple(sorted({callee_name(call) for call in calls if call.op in EXTERN_CALLS}))


def written_params(functions: Mapping[str, PrimFunc]) -> dict[str, set[int]]:
    """For each function, the positions of the parameters whose memory it may write."""
    written: dict[str, set[int]] = {name: set() for name in functions}
    pending = list(functions)
    while pending:
        before = dict(written)
        written.update({name: _written(functions[name], functions, written) for name in pending})
        grown = {name for name in pending if written[name] != before[name]}
        pending = [name for name, func in functions.items() if grown & _started_by(func)]
    return written


def _started_by(func: PrimFunc) -> set[str]:
    starts = (builtin.CALL_FUNCTION, builtin.LAUNCH)
    return {callee_name(call) for call in walk(func.body, Call) if call.op in starts}


def _written(
    func: PrimFunc, functions: Mapping[str, PrimFunc], by_callee: Mapping[str, set[int]]
) -> set[int]:
    bound: dict[Var, PrimExpr] = {}
    addresses: list[PrimExpr] = []
    kinds: tuple[type[BufferStore | Call | Let | LetStmt], ...] = (BufferStore, Call, Let, LetStmt)
    for node in walk(func.body, kinds):
        if isinstance(node, BufferStore):
            addresses += [node.buffer.data, node.value]
        elif not isinstance(node, Call):
            bound[node.var] = node.value
        elif node.op is builtin.CALL_FUNCTION:
            positions = by_callee.get(callee_name(node), ())
            addresses += [arg for at, arg in enumerate(node.args[1:]) if at in positions]
        elif node.op is builtin.LAUNCH:
            kernel, tensors = callee_name(node), [x for x in node.args[1:] if x.dtype is HANDLE]
            first = len(functions[kernel].buffer_map) - len(tensors)  # behind the record of checks
            addresses += [arg for at, arg in enumerate(tensors, first) if at in by_callee[kernel]]
        elif node.op in _ESCAPES:
            addresses += node.args
    reached = set(_origins(addresses, bound))
    return {
        position
        for position, param in enumerate(func.params)
        if param in reached or (param in func.buffer_map and func.buffer_map[param].data in reached)
    }.difference(func.attrs.get(ONLY_READ, ()))


def _origins(addresses: list[PrimExpr], bound: dict[Var, PrimExpr]) -> Iterator[Var]:
    """The variables from which `addresses` are computed. Both arguments are used up."""
    while addresses:
        match addresses.pop():
            case address if address.dtype is not HANDLE:
                pass
            case Var() as var:
                yield var
                if var in bound:
                    addresses.append(bound.pop(var))
            case Call(op=builtin.ADDRESS_OF, args=(BufferLoad() as load,)):
                addresses.append(load.buffer.data)
            case Call(op=builtin.ACCESS_PTR, args=(*_, mask)) if _is_for_reading(mask):
                pass
            case address:
                addresses += [part for part in address.children() if isinstance(part, PrimExpr)]


def _is_for_reading(mask: PrimExpr) -> bool:
    bits = op.const_int(mask)
    return bits is not None and not bits & _WRITE_MASK
