"""From a program of `torch.export` to a Relax function."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import fx
from torch.export.graph_signature import InputKind, OutputKind

from tensormill import tir
from tensormill.base.errors import InvalidTypeError, UnsupportedError
from tensormill.frontend.common import PARAMS
from tensormill.frontend.torch import decompositions
from tensormill.frontend.torch.complex_numbers import Complex, constant_of
from tensormill.frontend.torch.control_flow import CONTROL_FLOW
from tensormill.frontend.torch.importer import CustomConverters, Importer, listing
from tensormill.frontend.torch.node import require_at_run_time
from tensormill.frontend.torch.tensors import NO_COMPLEX_BORDER
from tensormill.ir import IRModule
from tensormill.relax import Constant, Expr, PrimStructInfo, Tuple, Var
from tensormill.relax import op as ops
from tensormill.relax.analysis.calls import NUM_INPUT
from tensormill.relax.op.create import as_tensor
from tensormill.relax.transform.dataflow import in_dataflow_blocks
from tensormill.tir import PrimExpr, op

_LEAST_TRACED_SIZE = 2  # PyTorch traces an open size as at least this, and runs smaller ones too
GRADIENTS = (OutputKind.GRADIENT_TO_PARAMETER, OutputKind.GRADIENT_TO_USER_INPUT)


def from_exported_program(
    exported_program: torch.export.ExportedProgram,
    *,
    keep_params_as_input: bool = False,
    unwrap_unit_return_tuple: bool = False,
    no_bind_return_tuple: bool = False,
    custom_convert_map: CustomConverters | None = None,
    run_ep_decomposition: bool = True,
) -> IRModule:
    """A module whose `main` takes the program's inputs, and returns a tuple of its outputs.

    As in TVM, the new values of the buffers and inputs that it changes come first in that tuple.
    With `keep_params_as_input` the parameters follow the inputs, and `detach_params` gives their
    data. `custom_convert_map` has a `function(node, importer)` for names such as "relu.default".
    `run_ep_decomposition` is only a hint: an operator with no converter is always decomposed.
    """
    importer = ProgramImporter(exported_program, custom_convert_map)
    return importer.module(
        importer.results,
        keeps_weights=keep_params_as_input,
        unwraps=unwrap_unit_return_tuple,
        binds_tuple=not no_bind_return_tuple,
    )


class ProgramImporter(Importer):
    def __init__(self, program: Any, custom: CustomConverters | None = None) -> None:
        if not isinstance(program, torch.export.ExportedProgram):
            raise InvalidTypeError(
                f"expected an ExportedProgram, not a {type(program).__name__}",
                hint="torch.export.export makes one of a module",
            )
        super().__init__(custom)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # PyTorch's, about its own code
            table = decompositions.for_export(custom or ())
            try:
                self.program = program.run_decompositions(table)
            except Exception as error:  # the tracer's errors have no common base
                raise UnsupportedError(f"PyTorch cannot decompose the model: {error}") from error
        graph, self.signature = self.program.graph, self.program.graph_signature
        self.sources = list(zip(graph.find_nodes(op="placeholder"), self.signature.input_specs))
        self.results: Sequence[Any] = graph.output_node().args[0]
        # A constant among the example inputs is part of the program.
        self.inputs: dict[str, fx.Node] = {
            source.name: source
            for source, spec in self.sources
            if spec.kind is InputKind.USER_INPUT
            and isinstance(source.meta.get("val"), torch.Tensor | torch.SymInt)
        }

    def outputs(self, may_change_inputs: bool = False) -> list[Any]:
        """What the model returns, for a function that can change nothing else."""
        outputs = []
        for result, spec in zip(self.results, self.signature.output_specs):
            if spec.kind in (OutputKind.USER_OUTPUT, OutputKind.LOSS_OUTPUT, *GRADIENTS):
                outputs.append(result)
            elif spec.kind is not OutputKind.USER_INPUT_MUTATION or not may_change_inputs:
                raise UnsupportedError(
                    f"the model changes {spec.target!r} in place, which a compiled one cannot do",
                    hint="call eval() first, or change a clone; torch.compile can do it as it is",
                )
        return outputs

    def module(
        self,
        results: Sequence[Any],
        keeps_weights: bool = False,
        unwraps: bool = False,
        binds_tuple: bool = True,
        attrs: Mapping[str, Any] | None = None,
        name: str = "main",
    ) -> IRModule:
        params = [self._parameter(*each) for each in self.inputs.items()]
        weights = self._bind_weights(keeps_weights)
        attrs = {**(attrs or {}), **self._bounds()}
        if keeps_weights:
            attrs |= {NUM_INPUT: len(params), PARAMS: tuple(weights.values())}
        builder = self.block_builder
        calls = [node for node in self.program.graph.nodes if node.op == "call_function"]
        # A dataflow block holds no branch or loop, so the blocks are then made at the end.
        is_straight = not any(call.target in CONTROL_FLOW for call in calls)
        with builder.function(name, [*params, *weights], attrs):
            if not is_straight:
                self._convert_all(calls)
            with builder.dataflow():
                if is_straight:
                    self._convert_all(calls)
                values = [_as_result(value) for value in self.values(list(results))]
                if unwraps and len(values) == 1:
                    result: Expr = builder.emit_output(values[0])
                elif binds_tuple:
                    result = builder.emit_output(values)
                else:
                    result = Tuple(tuple(map(builder.emit_output, values)))
            builder.emit_func_output(result)
        if not is_straight:
            builder.update_func(name, in_dataflow_blocks(builder.mod[name]))
        return builder.get()

    def _convert_all(self, calls: Sequence[fx.Node]) -> None:
        self._require_as_traced()
        self.convert(calls)
        if self.refused:
            raise UnsupportedError(f"cannot convert the model:\n{listing(self.refused)}")

    def _parameter(self, name: str, source: fx.Node) -> Var:
        traced = source.meta["val"]
        if isinstance(traced, torch.SymInt):
            self.symbols.define(traced, name)
            return Var(name, PrimStructInfo(value=self.symbols[traced]))
        for size in traced.shape:
            self.symbols.define(size)
        self.env[source] = Var(name, self.symbols.struct_info(traced))
        return self.env[source]

    def _bind_weights(self, keeps_weights: bool) -> dict[Var, Constant]:
        """The parameters that stay parameters, with their data."""
        held, kept = {**self.program.constants, **self.program.state_dict}, {}
        shared: dict[int, Expr | Complex] = {}
        for source, spec in self.sources:
            tensor = held.get(spec.target) if spec.kind is not InputKind.USER_INPUT else None
            if not isinstance(tensor, torch.Tensor):
                continue
            if id(tensor) not in shared:
                shared[id(tensor)] = data = constant_of(tensor)
                if keeps_weights and spec.kind is InputKind.PARAMETER:
                    if isinstance(data, Complex):
                        raise UnsupportedError(f"{spec.target!r} is complex, so cannot be an input")
                    shared[id(tensor)] = param = Var(source.name, data.struct_info)
                    kept[param] = data
            self.env[source] = shared[id(tensor)]
        return kept

    def _ranges(self) -> list[tuple[PrimExpr, int, int | None]]:
        """For each open size of the inputs, the least and the most that it may be."""
        return [
            (
                self.symbols[size],
                max(int(limits.lower), 0),
                int(limits.upper) if limits.upper.is_Integer else None,
            )
            for size, limits in self.program.range_constraints.items()
            if size.free_symbols
            and size.free_symbols <= self.symbols.known.keys()
            and limits.lower.is_Integer
        ]

    def _bounds(self) -> dict[str, Any]:
        named = [(n.name, low, high) for n, low, high in self._ranges() if isinstance(n, tir.Var)]
        bounds = {
            "tir_var_lower_bound": {n: low for n, low, _ in named if low > _LEAST_TRACED_SIZE},
            "tir_var_upper_bound": {n: high for n, _, high in named if high is not None},
        }
        return {key: value for key, value in bounds.items() if value}

    def _require_as_traced(self) -> None:
        """The program is right only for sizes that take the branches that the trace took."""
        builder = self.block_builder
        for size, least, most in self._ranges():
            message = (
                f"the model was exported for {op.literal(str(size))} of at {{}}, not {{{{0}}}}"
            )
            if least > _LEAST_TRACED_SIZE:
                require_at_run_time(builder, size >= least, message.format(f"least {least}"), size)
            if most is not None:
                require_at_run_time(builder, size <= most, message.format(f"most {most}"), size)
        for guard in self._guards():
            sizes = (self.symbols[symbol] < _LEAST_TRACED_SIZE for symbol in guard.free_symbols)
            holds = self.symbols[guard]
            if isinstance(guard, sympy.Ne) and guard.rhs in (0, 1):
                holds = op.any(holds, *sizes)
            message = f"the model was exported for sizes with {op.literal(str(holds))}"
            require_at_run_time(builder, holds, message)

    def _guards(self) -> list[sympy.Basic]:
        traced = (source.meta["val"] for source in self.inputs.values())
        sizes = (size for each in traced for size in getattr(each, "shape", [each]))
        symbolic = next((size for size in sizes if isinstance(size, torch.SymInt)), None)
        if symbolic is None:
            return []
        shapes = symbolic.node.shape_env
        guards = dict.fromkeys(shapes.replace(guard.expr) for guard in shapes.guards)
        return [g for g in guards if g.free_symbols and g.free_symbols <= self.symbols.known.keys()]


def _as_result(value: Any) -> Expr:
    if value is None:
        return ops.null_value()
    if isinstance(value, Complex):
        raise UnsupportedError(NO_COMPLEX_BORDER, hint="return torch.view_as_real of it")
    return as_tensor(value, {int: "int64", float: "float64"}.get(type(value)))
