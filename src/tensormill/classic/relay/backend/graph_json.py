"""TVM's graph JSON, read off the host function that a build has made.

The kernels are those that it calls, in order. Tensors have one `storage_id` if they start at the
same address. Ours has two more keys: `arena_offset` gives that address for each tensor in the
arena, and `arena_bytes` the arena's size.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from itertools import accumulate
from typing import Any

from tensormill import relax
from tensormill.classic.graph_executor.graph import ARGUMENT, HOST, KERNEL, OPEN, VIEW
from tensormill.ir import Op
from tensormill.ir.printer import unused_name
from tensormill.relax.expr import operands
from tensormill.relax.host.frame import Owned
from tensormill.relax.host.functions import Entry
from tensormill.relax.host.values import Held, leaves_in
from tensormill.relax.kernel_call import KernelCall
from tensormill.relax.matching import canonical, leaves_of, nested_like
from tensormill.relax.memory import arena_offsets
from tensormill.runtime.abi import CPU
from tensormill.tir import op


class GraphJson:
    """`reserved` are names that no constant may get. `constants` has the offset of each."""

    def __init__(self, entry: Entry, reserved: Iterable[str], device_type: int = CPU) -> None:
        self._entry, self._device_type = entry, device_type
        self.constants: dict[str, int] = {}
        self._nodes: list[dict[str, Any]] = []
        self._infos: list[list[Any]] = []  # of each node's outputs
        self._places: list[Hashable] = []  # of all outputs
        self._names = {*reserved, *(param.name_hint for param in entry.func.params)}
        self._unclaimed = entry.tables.kernels.keys() - self._names  # each is its first call's
        self._names |= self._unclaimed
        # What makes each value: a (node, output), a list for a tuple, or None if it is no tensor.
        self._makers: dict[Any, Any] = {}
        self._arena, self._arena_bytes = arena_offsets(entry.frame.zones)
        for param in entry.func.params:
            self._add_variable(param, {"op": ARGUMENT, "name": param.name_hint, "inputs": []})
        for binding in entry.func.bindings():
            self._add_binding(binding.var, binding.value)
        self._heads = self._sources([entry.func.body.body])

    def graph(self) -> dict[str, Any]:
        infos = [info for outputs in self._infos for info in outputs]
        numbers = {place: at for at, place in enumerate(dict.fromkeys(self._places))}
        offsets = {canonical(offset): _size(offset) for offset in self._arena.values()}
        return {
            "nodes": self._nodes,
            "arg_nodes": [at for at, node in enumerate(self._nodes) if node["op"] == ARGUMENT],
            "heads": self._heads,
            "attrs": {
                "dltype": ["list_str", [str(info.dtype) for info in infos]],
                "shape": ["list_shape", list(map(_shape, infos))],
                "storage_id": ["list_int", [numbers[place] for place in self._places]],
                "device_index": ["list_int", [self._device_type] * len(infos)],
                "arena_offset": ["list_int", [offsets.get(x, OPEN) for x in self._places]],
                "arena_bytes": ["size_t", _size(self._arena_bytes)],
            },
            "node_row_ptr": [0, *accumulate(map(len, self._infos))],
        }

    def _add_binding(self, var: relax.Var, value: Any) -> None:
        if isinstance(value, relax.Var | relax.Constant | relax.Tuple | relax.TupleGetItem):
            self._makers[var] = self._maker(value)
            return
        kernel, attrs = KernelCall.match(value), {}
        inputs = self._sources(kernel.args if kernel else operands(value))
        count = sum(map(_is_tensor, leaves_of(var.struct_info)))
        if kernel:
            kind, name = KERNEL, kernel.name
            attrs["output_params"] = ",".join(map(str, _output_params(kernel)))
        elif isinstance(held := self._entry.values[var], Held) and held.is_view:
            kind, name = KERNEL, VIEW
        else:
            callee = getattr(value, "op", None)
            kind, name = HOST, callee.name if isinstance(callee, Op) else type(value).__name__
            if not count and not inputs:  # a check of sizes, for one
                return
        attrs |= {"num_inputs": str(len(inputs)), "num_outputs": str(count), "flatten_data": "0"}
        title = self._unused("reshape_nop" if name == VIEW else name)
        node = {"op": kind, "name": title, "attrs": {"func_name": name, **attrs}, "inputs": inputs}
        self._add_variable(var, node)

    def _add_variable(self, var: relax.Var, node: dict[str, Any]) -> None:
        infos: list[Any] = []
        makers = []
        for info, held in zip(leaves_of(var.struct_info), leaves_in(self._entry.values[var])):
            makers.append((len(self._nodes), len(infos)) if _is_tensor(info) else None)
            if _is_tensor(info) and isinstance(held, Held):
                infos.append(info)
                self._places.append(self._place(held))
        self._makers[var] = nested_like(var.struct_info, iter(makers), list)
        self._nodes.append(node)
        self._infos.append(infos)

    def _place(self, held: Held) -> Hashable:
        memory = held.memory
        if isinstance(memory, Owned) and memory.address in self._arena:
            return canonical(self._arena[memory.address])
        return memory

    def _maker(self, value: Any) -> Any:
        if isinstance(value, relax.Tuple):
            return list(map(self._maker, value.fields))
        if isinstance(value, relax.TupleGetItem):
            fields = self._maker(value.tuple_value)
            return fields and fields[value.index]
        offsets = self._entry.tables.offsets
        if isinstance(value, relax.Constant) and value in offsets and value not in self._makers:
            name = self._unused(f"p{len(self.constants)}")
            self.constants[name], self._makers[value] = offsets[value], (len(self._nodes), 0)
            self._nodes.append({"op": ARGUMENT, "name": name, "inputs": []})
            self._infos.append([value.struct_info])
            self._places.append(name)
        return self._makers.get(value)

    def _sources(self, values: Iterable[Any]) -> list[list[int]]:
        return [[*each, 0] for each in _flattened(list(map(self._maker, values)))]

    def _unused(self, name: str) -> str:
        if name in self._unclaimed:
            self._unclaimed.remove(name)
            return name
        self._names.add(name := unused_name(name, self._names))
        return name


def _output_params(call: KernelCall) -> Iterator[int]:
    """The position of each result among the kernel's parameters."""
    fresh = iter(range(len(call.args), len(call.args) + len(call.results)))
    return (at if at >= 0 else next(fresh) for at in call.in_place or [-1] * len(call.results))


def _flattened(makers: Any) -> Iterator[tuple[int, int]]:
    if isinstance(makers, list):
        yield from (leaf for each in makers for leaf in _flattened(each))
    elif makers is not None:
        yield makers


def _is_tensor(info: Any) -> bool:
    return isinstance(info, relax.TensorStructInfo) and bool(info.dtype) and info.ndim >= 0


def _shape(info: Any) -> list[int]:
    return [OPEN] * info.ndim if info.shape is None else list(map(_size, info.shape))


def _size(extent: Any) -> int:
    return OPEN if (size := op.const_int(extent)) is None else size
