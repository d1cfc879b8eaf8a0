"""From TorchScript to Relax: `torch.export` follows TorchScript's interpreter as it runs."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.export.graph_signature import InputKind

from tensormill.base.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tensormill.frontend.torch.exported import ProgramImporter
from tensormill.frontend.torch.model import export
from tensormill.frontend.torch.traced import torch_dtype
from tensormill.ir import IRModule
from tensormill.ir.printer import unused_name


def script_graph(script: Any, input_infos: Any, default_dtype: str, separator: str) -> IRModule:
    """`main` takes the inputs, and then the weights, whose names are joined by `separator`."""
    if not isinstance(script, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        raise InvalidTypeError(
            f"expected a TorchScript module, not a {type(script).__name__}",
            hint="torch.jit.trace makes one; compile_model takes a plain module",
        )
    examples = _examples(input_infos, default_dtype)
    forward = _compiled_forward(script) if isinstance(script, torch.nn.Module) else script

    # PyTorch refuses to export the script itself.
    class Caller(torch.nn.Module):  # type: ignore[misc]
        def forward(self, *args: torch.Tensor) -> Any:
            return forward(*args)

    with torch.jit.optimized_execution(False):
        importer = ProgramImporter(export(Caller(), tuple(examples.values()), None))
    importer.inputs = dict(zip(examples, importer.inputs.values(), strict=True))
    state = script.state_dict() if isinstance(script, torch.nn.Module) else {}
    _name_weights(importer, {key.replace(".", separator): x for key, x in state.items()})
    outputs = importer.outputs(may_change_inputs=True)
    is_single = importer.program.call_spec.out_spec.is_leaf()
    return importer.module(outputs, keeps_weights=True, unwraps=is_single)


def _compiled_forward(script: Any) -> Any:
    """The attribute `forward` remembers its Python source, which the tracer would call instead."""
    if script._forward_hooks or script._forward_pre_hooks:
        raise UnsupportedError(
            "the TorchScript module has hooks", hint="trace a module that calls it, hooks and all"
        )
    return script._c._get_method("forward")


def _examples(input_infos: Any, default_dtype: str) -> dict[str, torch.Tensor]:
    examples = {}
    for info in input_infos if isinstance(input_infos, list | tuple) else [None]:
        match info:
            case (str(name), (Sequence() as shape, str(dtype))):
                pass
            case (str(name), Sequence() as shape):
                dtype = default_dtype
            case _:
                raise InvalidTypeError(
                    "input_infos must be a list of (name, shape) or (name, (shape, dtype))"
                )
        if not all(isinstance(size, numbers.Integral) and int(size) >= 0 for size in shape):
            raise UnsupportedError(
                f"the shape of {name!r} must be of fixed sizes, and is {shape}",
                hint="compile_model takes a plain module, with dynamic_shapes",
            )
        if name in examples:
            raise InvalidValueError(f"two inputs are named {name!r}")
        examples[name] = torch.zeros(tuple(shape), dtype=torch_dtype(dtype))
    return examples


def _name_weights(importer: ProgramImporter, state: dict[str, torch.Tensor]) -> None:
    """The export has met the weights as nameless constants, so they are told by their memory."""
    names, taken = {_identity(x): name for name, x in state.items()}, set(importer.inputs)
    for at, (source, spec) in enumerate(importer.sources):
        held = importer.program.constants.get(spec.target)
        if isinstance(held, torch.Tensor) and held.is_floating_point() and _identity(held) in names:
            source.name = unused_name(names[_identity(held)], taken)
            taken.add(source.name)
            importer.sources[at] = source, replace(spec, kind=InputKind.PARAMETER)


def _identity(weight: torch.Tensor) -> tuple[Any, ...]:
    return weight.data_ptr(), weight.shape, weight.stride()
