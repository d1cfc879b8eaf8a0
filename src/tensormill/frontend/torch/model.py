"""The graph that `compile_model` builds for a module, an exported program or a `.pt2` file."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from tensormill.base.errors import (
    FileError,
    InvalidTypeError,
    InvalidValueError,
    UnsupportedError,
    did_you_mean,
)
from tensormill.base.files import reading
from tensormill.frontend.common import SourceNames
from tensormill.frontend.torch.exported import GRADIENTS, ProgramImporter
from tensormill.frontend.torch.names import names_in
from tensormill.frontend.torch.symbols import formula_of
from tensormill.frontend.torch.tensors import as_tensor
from tensormill.ir import IRModule
from tensormill.ir.printer import unused_name
from tensormill.relax.host import OUTPUT_NAMES
from tensormill.tir import op


def model_graph(
    model: Any,
    shapes: Mapping[str, Sequence[Any]],
    example_inputs: Any,
    dynamic_shapes: Any,
    source_names: SourceNames | None = None,
) -> IRModule:
    if isinstance(model, torch.nn.Module):
        program = export(model, example_inputs, dynamic_shapes)
    else:
        program = _load(model) if isinstance(model, Path) else model
    importer = ProgramImporter(program)
    _name_inputs(importer)
    _fix_sizes(importer, shapes)
    _name_sizes(importer)
    named = dict(zip(_output_names(program), importer.outputs()))
    named = {name: result for name, result in named.items() if result is not None}
    if not named:
        raise InvalidValueError("the model has no outputs")
    mod = importer.module(list(named.values()), unwraps=True, attrs={OUTPUT_NAMES: tuple(named)})
    if source_names is not None:
        source_names.update(names_in(importer))
    return mod


def export(module: torch.nn.Module, example_inputs: Any, dynamic_shapes: Any) -> Any:
    """`example_inputs` is a tensor, a tuple of arguments, or a dict of them by name."""
    if example_inputs is None:
        raise InvalidTypeError(
            "a PyTorch module needs example_inputs",
            hint="compile_model(module, example_inputs=(x,))",
        )
    if isinstance(example_inputs, Mapping):
        args, named = (), dict(example_inputs)
    else:
        is_several = isinstance(example_inputs, tuple | list)
        args, named = tuple(example_inputs) if is_several else (example_inputs,), {}
    args, named = pytree.tree_map_only(np.ndarray, lambda x: as_tensor(x.copy()), (args, named))
    # PyTorch would take one tensor that is given twice for one input.
    args, named = pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), (args, named))
    try:
        with torch.no_grad():
            return torch.export.export(module, args, named, dynamic_shapes=dynamic_shapes)
    except Exception as error:  # the tracer's errors have no common base
        raise UnsupportedError(f"torch.export cannot trace the model: {error}") from error


def _load(path: Path) -> Any:
    with reading(path) as file:
        if not zipfile.is_zipfile(file):
            raise FileError(f"{path} is not a file of torch.export.save")
        file.seek(0)
        try:
            return torch.export.load(file)
        except Exception as error:
            raise FileError(f"PyTorch cannot load {path}: {error}") from error


def _paths(structure: pytree.TreeSpec) -> list[list[str]]:
    """For each leaf, the keys that lead to it."""
    tree = pytree.tree_unflatten(list(range(structure.num_leaves)), structure)
    paths = (path for path, _ in pytree.tree_leaves_with_path(tree))
    return [[pytree.keystr((key,)).strip("[].'") for key in path] for path in paths]


def _output_names(program: Any) -> list[str]:
    """A result that has keys names its parts. The others are `output`, or `output_0` and so on."""
    specs = program.graph_signature.output_specs
    gradients = [[spec.target, "grad"] for spec in specs if spec.kind in GRADIENTS]
    names: list[str] = []
    for keys in (*_paths(program.call_spec.out_spec), *gradients):
        keys = keys if keys and not keys[0].isdigit() else ["output", *keys]
        names.append(unused_name("_".join(keys), names))
    return names


def _name_inputs(importer: ProgramImporter) -> None:
    """As `forward` spells them. The graph's own names are in lower case."""
    program = importer.program
    arguments = program.module_call_graph[0].signature.forward_arg_names
    if not arguments:
        return
    sources = (source for source, spec in importer.sources if spec.kind is InputKind.USER_INPUT)
    named: dict[str, fx.Node] = {}
    for source, (is_keyword, first, *keys) in zip(sources, _paths(program.call_spec.in_spec)):
        if source.name in importer.inputs:
            argument = first if int(is_keyword) else arguments[int(first)]
            named[unused_name("_".join([argument, *keys]), named)] = source
    importer.inputs = named


def _name_sizes(importer: ProgramImporter) -> None:
    """An open dimension is called after the first place where it occurs."""
    for name, source in importer.inputs.items():
        for axis, size in enumerate(getattr(source.meta["val"], "shape", ())):
            if formula_of(size).is_Symbol:
                importer.symbols.define(size, f"{name}_dim{axis}")


def _fix_sizes(importer: ProgramImporter, shapes: Mapping[str, Sequence[Any]]) -> None:
    known = importer.symbols.known
    for name, given in shapes.items():
        if name not in importer.inputs:
            hint = did_you_mean(str(name), importer.inputs)
            raise InvalidValueError(f"shapes names {name!r}, which is not an input", hint=hint)
        sizes = list(map(formula_of, importer.inputs[name].meta["val"].shape))
        if len(sizes) != len(given):
            raise InvalidValueError(f"{name!r} has rank {len(sizes)}, not {len(given)}")
        for axis, (size, wanted) in enumerate(zip(sizes, given)):
            if wanted is None or isinstance(wanted, str):
                continue
            if size.is_Symbol and wanted >= 0:
                known.setdefault(size, op.int64(wanted))
            if not (
                size.free_symbols <= known.keys() and op.is_const(importer.symbols[size], wanted)
            ):
                raise InvalidValueError(f"dimension {axis} of {name!r} cannot be fixed at {wanted}")
