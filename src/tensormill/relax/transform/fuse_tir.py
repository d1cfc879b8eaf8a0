"""Merge the kernels of each group into one, whose intermediate results are its scratch buffers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from tensormill import tir
from tensormill.ir import GlobalVar, IRModule, rewrite, rule, substitute, walk
from tensormill.ir.printer import unused_name
from tensormill.ir.transform import Pass, Sequential
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.expr import Call, Constant, Expr, Function, Var, operands
from tensormill.relax.instance import is_known
from tensormill.relax.kernel_call import KernelCall, with_symbolic_params
from tensormill.relax.matching import bind_dimensions, simplified
from tensormill.relax.mutator import PRIMITIVE, Mutator, mutator_pass
from tensormill.relax.struct_info import TensorStructInfo
from tensormill.relax.transform.canonicalize import canonicalized
from tensormill.relax.transform.dead_code import DeadCodeElimination
from tensormill.relax.transform.user_kernels import is_transparent
from tensormill.tir import Block, Buffer, PrimFunc, op
from tensormill.tir.stmt import make_prim_func, root_block, sequence


def FuseTIR() -> Pass:
    """A group stays a graph function unless it is a chain of tensor expressions with one result."""
    return Sequential([Pass("MergeKernels", _merge_groups), DeadCodeElimination()], name="FuseTIR")


@dataclass(frozen=True)
class _Merged:
    """The kernel takes the group's tensors, its constants, its result, and then `tir_vars`."""

    group: Function
    constants: list[Expr]
    tir_vars: list[tir.Var]


def _merge_groups(mod: IRModule) -> IRModule:
    result, merged = mod.clone(), {}
    for name, func in mod.functions_of(Function).items():
        if PRIMITIVE in func.attrs and _can_merge(group := canonicalized(func), mod):
            used = (x for binding in group.bindings() for x in operands(binding.value))
            constants: list[Expr] = [x for x in dict.fromkeys(used) if isinstance(x, Constant)]
            kernel = _merge(group, [*_tensors(group.params), *constants], mod)
            result[name], tir_vars = with_symbolic_params(kernel)
            merged[name] = _Merged(group, constants, tir_vars)
    return mutator_pass("CallMergedKernels", partial(_GroupReplacer, merged))(result)


def _tensors(values: Sequence[Expr]) -> list[Expr]:
    return [value for value in values if isinstance(value.struct_info, TensorStructInfo)]


def _can_merge(group: Function, mod: IRModule) -> bool:
    bindings = list(group.bindings())
    calls = [KernelCall.match(binding.value) for binding in bindings]
    return (
        bool(bindings)
        and group.body.body is bindings[-1].var
        and all(is_known(x.struct_info) for x in group.params)
        and all(call and is_transparent(call, mod[call.name]) for call in calls)
    )


class _GroupReplacer(Mutator):
    def __init__(
        self, merged: Mapping[str, _Merged], builder: BlockBuilder, func: Function
    ) -> None:
        super().__init__(builder, func)
        self._merged = merged

    def visit_call(self, var: Var, call: Call) -> Expr | None:
        if not isinstance(call.op, GlobalVar) or call.op.name_hint not in self._merged:
            return None
        merged = self._merged[call.op.name_hint]
        args = list(map(self.builder.with_named_dimensions, call.args))
        own = [param.struct_info for param in merged.group.params]
        sizes = bind_dimensions(own, [arg.struct_info for arg in args])
        result = simplified(substitute(merged.group.body.body.struct_info, sizes))
        tir_vars = [sizes.get(size, size) for size in merged.tir_vars]
        tensors = [*_tensors(args), *merged.constants]
        return KernelCall(call.op.name_hint, tensors, result, tir_vars).to_call()


def _merge(group: Function, inputs: Sequence[Expr], mod: IRModule) -> PrimFunc:
    buffers: dict[Expr, Buffer] = {}
    for at, given in enumerate(inputs):
        buffers[given] = op.decl_buffer(given.struct_info.shape, given.struct_info.dtype, f"x{at}")
    names: set[str] = set()

    def unique(name: str) -> str:
        names.add(name := unused_name(name, names))
        return name

    @rule
    def rename(block: Block) -> Block:
        assert isinstance(block.body, tir.BufferStore)
        return block.replace(name_hint=block.body.buffer.name, uid=0)

    nests = []
    scratch: list[Buffer] = []
    for binding in group.bindings():
        call = KernelCall.match(binding.value)
        assert call is not None
        kernel: PrimFunc = mod[call.name]
        assert isinstance(kernel.body, tir.BlockRealize)
        root, sizes = kernel.body.block, call.symbolic_values(kernel)
        own = {
            old: op.decl_buffer(
                [substitute(n, sizes) for n in old.shape], old.dtype, unique(old.name)
            )
            for old in (*root.alloc_buffers, kernel.buffers[-1])
        }
        buffers[binding.var] = own[kernel.buffers[-1]]
        scratch += own.values()
        passed = dict(zip(kernel.buffers, (buffers[arg] for arg in call.args)))
        # A kernel may be in the group twice, and each copy needs variables of its own.
        defined = [loop.loop_var for loop in walk(root, tir.For)] + [
            a.var for a in walk(root, tir.IterVar)
        ]
        fresh = {var: var.replace() for var in defined}
        nests.append(rewrite(root.body, [rename], {**sizes, **own, **passed, **fresh}))
    result = scratch.pop()
    return make_prim_func(
        [*map(buffers.__getitem__, inputs), result], root_block(sequence(nests), scratch)
    )
