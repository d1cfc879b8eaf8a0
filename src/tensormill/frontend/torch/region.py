"""A region of a graph as native code, which takes and gives PyTorch's tensors without copies.

For a GPU they are copied over, and the results are copied back.
"""

from __future__ import annotations

import ctypes
import warnings
import weakref
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import fx

from tensormill.driver.graphs import build
from tensormill.frontend.torch.importer import Importer
from tensormill.frontend.torch.node import Node
from tensormill.frontend.torch.partition import Region
from tensormill.frontend.torch.symbols import formula_of
from tensormill.frontend.torch.tensors import (
    aligned,
    as_array,
    as_tensor,
    dtype_from,
    inverse,
    memory_order,
)
from tensormill.ir import IRModule
from tensormill.relax import Constant, PrimStructInfo, TensorStructInfo, Var
from tensormill.runtime import Module
from tensormill.runtime.dlpack import describe_memory
from tensormill.runtime.gpu.accelerator import Accelerator
from tensormill.runtime.gpu.arrays import DeviceArray
from tensormill.runtime.graph_calls import GraphProgram

_MOST_FROZEN_BUILDS = 8  # for one set of tensors; one that changes more often is state
_WATCHED_BYTES = 64


class RegionImporter(Importer):
    """Each tensor crosses the border with its axes in the order in which they lie in memory."""

    may_draw = False

    def __init__(self, region: Region, constants: Mapping[fx.Node, torch.Tensor]) -> None:
        super().__init__()
        builder, sources = self.block_builder, [x for x in region.inputs if x not in constants]
        for source in filter(_is_size, sources):
            self.symbols.define(source.meta["val"])
        params = {source: Var(source.name, self._struct_info(source)) for source in sources}
        self.env |= {source: Constant(as_array(tensor)) for source, tensor in constants.items()}
        with builder.function("main", list(params.values())):
            with builder.dataflow():
                for source, param in params.items():
                    if not _is_size(source):
                        self.env[source] = self._permuted(source, param, inverse(_order(source)))
                self.convert(region.calls)
                outputs = () if self.refused else region.outputs
                results = [self._permuted(x, self.env[x], _order(x)) for x in outputs]
                result = builder.emit_output(results)
            builder.emit_func_output(result)

    def _struct_info(self, source: fx.Node) -> PrimStructInfo | TensorStructInfo:
        traced = source.meta["val"]
        if _is_size(source):
            return PrimStructInfo(value=self.symbols[traced])
        if not isinstance(traced, torch.Tensor):
            return TensorStructInfo((), dtype_from(_number_dtype(traced)))
        return self._stand_in(traced.permute(_order(source))).struct_info

    def _permuted(self, source: fx.Node, tensor: Any, order: Sequence[int]) -> Any:
        return Node(source, self.block_builder, self.symbols).permute(tensor, order)


def _is_size(source: fx.Node) -> bool:
    traced = source.meta["val"]
    return isinstance(traced, torch.SymInt) and formula_of(traced).is_Symbol


def _number_dtype(number: Any) -> torch.dtype:
    return {torch.SymInt: torch.int64, torch.SymBool: torch.bool}.get(type(number), torch.float64)


def _order(source: fx.Node) -> tuple[int, ...]:
    traced = source.meta["val"]
    if not isinstance(traced, torch.Tensor) or traced.layout != torch.strided:
        return ()
    return memory_order(traced) or tuple(range(traced.ndim))


def _reordering(order: tuple[int, ...]) -> tuple[int, ...] | None:
    return None if list(order) == sorted(order) else order


class _TensorArgument:
    """Describing a tensor takes ten times as long as seeing that it has not moved."""

    def __init__(self, source: fx.Node, accelerator: Accelerator | None) -> None:
        traced, self._accelerator = source.meta["val"], accelerator
        self._number_dtype = None if isinstance(traced, torch.Tensor) else _number_dtype(traced)
        self._dtype = dtype_from(self._number_dtype or traced.dtype)
        self._order = _reordering(_order(source))
        self._is_negated = not self._number_dtype and traced.is_neg()  # as `z.conj().imag` is
        self._last: tuple[Any, Any, Any] = None, None, None

    def __call__(self, tensor: Any, kept: list[torch.Tensor]) -> Any:
        if self._number_dtype or self._order or self._is_negated or not tensor.is_contiguous():
            tensor = torch.as_tensor(tensor, dtype=self._number_dtype).resolve_neg()
            kept.append(
                tensor := (tensor.permute(self._order) if self._order else tensor).contiguous()
            )
        if self._accelerator is not None:
            return DeviceArray.copy_of(as_array(tensor), self._accelerator)
        address, shape, description = self._last
        if address != tensor.data_ptr() or shape != tensor.shape:
            kept.append(tensor := aligned(tensor))
            address, shape = tensor.data_ptr(), tensor.shape
            description = describe_memory(address, self._dtype, shape)
            self._last = address, shape, description
        return description


class Compiled:
    """`graph` is what `RegionImporter` made of `region`, with `sources` as its parameters."""

    def __init__(
        self,
        graph: IRModule,
        sources: Sequence[fx.Node],
        region: Region,
        options: Mapping[str, Any],
    ) -> None:
        self._module = build(graph, **options).mod
        self._functions: dict[int, Any] = {}  # by the number of threads
        self._gpu = self._module.device.accelerator()
        self._arguments = [None if _is_size(x) else _TensorArgument(x, self._gpu) for x in sources]
        self._orders = [_reordering(inverse(_order(output))) for output in region.outputs]

    def __call__(self, *args: Any) -> list[torch.Tensor]:
        threads = torch.get_num_threads()
        kept: list[torch.Tensor] = []  # copies, which must outlive the call
        if threads not in self._functions:
            module = Module(self._module.code, self._module.constants, threads)
            self._functions[threads] = GraphProgram(module).function("main")
        passed = [x if how is None else how(x, kept) for how, x in zip(self._arguments, args)]
        arrays = (x.array() for x in self._functions[threads].call_flat(passed))
        tensors = map(as_tensor, arrays if self._gpu is None else map(np.array, arrays))
        # Autograd would not let a caller change a view in place.
        return [
            x.permute(order).detach() if order else x for x, order in zip(tensors, self._orders)
        ]


class Frozen:
    """A build for each set of weights, which are known by their identity and their version."""

    def __init__(
        self, region: Region, weights: Collection[fx.Node], options: Mapping[str, Any]
    ) -> None:
        self._region, self._options = region, options
        self._weights = [at for at, x in enumerate(region.inputs) if x in weights]
        self._builds: dict[tuple[int, ...], _FrozenBuild] = {}

    def __call__(self, *args: Any) -> list[torch.Tensor]:
        weights = [args[at] for at in self._weights]
        identities = tuple(map(id, weights))
        found = self._builds.get(identities)
        if found is None or found.versions != _versions(args, found.constants):
            found = self._builds[identities] = self._build(args, identities, found)
        return found.compiled(*(args[at] for at in found.arguments))

    def _build(
        self, args: Sequence[Any], key: tuple[int, ...], stale: _FrozenBuild | None
    ) -> _FrozenBuild:
        inputs, count = self._region.inputs, stale.count + 1 if stale else 1
        # A tensor that was made in inference mode has no version.
        constants = (
            stale.constants
            if stale
            else [at for at in self._weights if not args[at].is_inference()]
        )
        if stale and count > _MOST_FROZEN_BUILDS:
            now = _versions(args, constants)
            constants = [at for at, old, new in zip(constants, stale.versions, now) if old == new]
            warnings.warn("tensormill no longer freezes weights that keep changing", stacklevel=1)
        arguments = [at for at in range(len(inputs)) if at not in constants]
        importer = RegionImporter(self._region, {inputs[at]: args[at] for at in constants})
        for error in importer.refused.values():
            raise error
        sources = [inputs[at] for at in arguments]
        compiled = Compiled(importer.block_builder.get(), sources, self._region, self._options)
        # Another tensor may get the identity of one that is gone.
        watchers = [
            weakref.ref(args[at], lambda _: self._builds.pop(key, None)) for at in self._weights
        ]
        return _FrozenBuild(
            compiled, arguments, constants, _versions(args, constants), count, watchers
        )


@dataclass(frozen=True)
class _FrozenBuild:
    compiled: Compiled
    arguments: list[int]  # positions among the region's inputs
    constants: list[int]
    versions: list[tuple[int, int, bytes]]  # of the constants
    count: int  # of the builds for these tensors so far
    watchers: list[weakref.ref]


def _versions(args: Sequence[Any], positions: Sequence[int]) -> list[tuple[int, int, bytes]]:
    return [_version(args[at]) for at in positions]


def _version(tensor: torch.Tensor) -> tuple[int, int, bytes]:
    """PyTorch's count misses what batch norm, fused optimisers and `data` do to a tensor.

    Those move it or rewrite all of it, so its address and its first elements show them.
    """
    address = tensor.data_ptr()
    size = tensor.nbytes if tensor.is_contiguous() else min(tensor.nbytes, tensor.itemsize)
    return tensor._version, address, ctypes.string_at(address, min(size, _WATCHED_BYTES))
