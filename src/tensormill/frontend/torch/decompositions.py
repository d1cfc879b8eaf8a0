"""Which operators PyTorch is to write in terms of others: all that have no converter."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.export.exported_program import _override_composite_implicit_decomp

from tensormill.frontend.torch import fast_paths, gradients
from tensormill.frontend.torch.node import CONVERTERS, overloads

Table = dict[Any, Callable[..., Any]]

# PyTorch can decompose these, but leaves them out of the table that leads to the core operators.
_BEYOND_THE_CORE = """
    _native_batch_norm_legit_functional _native_batch_norm_legit native_batch_norm
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d upsample_bilinear2d
    upsample_trilinear3d upsample_bicubic2d adaptive_max_pool2d adaptive_max_pool3d addmv
    narrow_copy view_copy permute_copy unbind_copy.int as_strided_copy
    col2im im2col linalg_vector_norm std.correction std_mean.correction max_unpool2d
    embedding_dense_backward native_group_norm_backward native_layer_norm_backward
"""


def _table(usual: Table, kept: Collection[str]) -> Table:
    every = {**get_decompositions(overloads(*_BEYOND_THE_CORE.split())), **usual}
    every |= fast_paths.DECOMPOSITIONS
    return {
        target: rule
        for target, rule in every.items()
        if target not in CONVERTERS and target.__name__ not in kept
    }


def for_export(kept: Collection[str] = ()) -> Table:
    """`kept` names the operators that the user converts."""
    usual = torch.export.default_decompositions().materialize()
    return _table(usual | gradients.DECOMPOSITIONS, kept)


def for_compile() -> Table:
    return _table(dict(core_aten_decompositions()), ())


def keeping_composites() -> AbstractContextManager[None]:
    """A linear layer, for one, is otherwise taken apart before any table is asked.

    These operators have no gradient of their own, so this is only for graphs that need none.
    """
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    composites = (target for target in CONVERTERS if target.has_kernel_for_dispatch_key(key))
    return _override_composite_implicit_decomp(dict.fromkeys(composites, _stays_whole))


def _stays_whole(*args: Any, **options: Any) -> Any:
    return NotImplemented
