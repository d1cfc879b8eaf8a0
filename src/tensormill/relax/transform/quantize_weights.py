"""Store the weights of products, and tables, with 8 or 4 bits for each.

matmul(x, W)     ->     matmul(x * r, decode_groups(S)),  where S = encode_groups(W / r)

`r` is the size of each row of W. Small rows tend to meet large data, so without it their errors
would count the most, and the data would be harder to quantize too.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensormill.base.errors import InvalidValueError
from tensormill.ir import IRModule
from tensormill.ir.transform import Pass
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.expr import Call, Constant, Expr, Function, Var
from tensormill.relax.instance import has_instance
from tensormill.relax.mutator import all_bindings, is_group, mutate_functions
from tensormill.relax.op.groups import DecodeGroups, LookUpGroups
from tensormill.relax.op.index import Take
from tensormill.relax.op.linear_algebra import Matmul
from tensormill.relax.transform.dataflow import ConvertToDataflow
from tensormill.relax.transform.decompose_ops import Decomposer
from tensormill.relax.transform.encode_groups import encode_groups, row_sizes
from tensormill.relax.transform.fold_constant import FoldConstant
from tensormill.relax.transform.weights import storage_of
from tensormill.topi.groups import GROUP

SCHEMES = {"q8": 8, "q4": 4}
_DTYPES = ("float32", "float16", "bfloat16")
_LEAST_SIDE = GROUP // 2
_VOCABULARY = 12  # a matrix with so many columns for each row chooses among words
_SPARED_SHARE = 1 / 16


def QuantizeWeights(scheme: str) -> Pass:
    """`scheme` is "q8" or "q4". The weights must be constants; see docs/quantization.md."""
    if not isinstance(scheme, str) or scheme not in SCHEMES:
        raise InvalidValueError(f"weights are quantized as 'q8' or 'q4', not {scheme!r}")

    def quantize(mod: IRModule) -> IRModule:
        mod = FoldConstant()(ConvertToDataflow(min_size=1)(mod))
        graphs = [func for func in mod.functions_of(Function).values() if not is_group(func)]
        values = (binding.value for func in graphs for binding in all_bindings(func))
        uses = [(call, columns) for call in values if (columns := _columns(call)) is not None]
        matrices = {storage_of(columns): columns for _, columns in uses}
        if not matrices:
            raise InvalidValueError(
                "there is nothing to quantize: no matmul or take has a large constant of floats",
                hint="weights that are parameters must be bound first",
            )
        widths, factors = _code_bits(matrices, SCHEMES[scheme]), _row_factors(uses)
        stored = {key: _encoded(x, widths[key], factors[key]) for key, x in matrices.items()}
        return mutate_functions(mod, partial(_Rewriter, stored))

    return Pass("QuantizeWeights", quantize)


class _Stored(NamedTuple):
    words: Constant
    bits: int
    factors: Constant | None  # by which the rows were divided


def _columns(call: Expr) -> np.ndarray | None:
    """The weights of `call` as [columns, depth], if they are worth quantizing."""
    match call:
        case Call(args=(data, Constant(array)), attrs=Matmul()) if has_instance(call):
            is_float = {str(each.struct_info.dtype) for each in (data, call)} <= {*_DTYPES}
            array = array.T
        case Call(args=(Constant(array), _), attrs=Take(axis=0 | -2)) if has_instance(call):
            is_float = True
        case _:
            return None
    is_large = array.ndim == 2 and min(array.shape) >= _LEAST_SIDE
    is_eligible = is_float and is_large and array.dtype.name in _DTYPES
    return array if is_eligible and not _is_mask(array) else None


def _is_mask(matrix: np.ndarray) -> bool:
    """Whether it has two values at most. It then hides or selects, and its zeros must stay."""
    values: set[float] = set()
    for row in matrix:
        values.update(np.unique(row.astype(np.float32)).tolist())
        if len(values) > 2:
            return False
    return True


def _code_bits(matrices: Mapping[Hashable, np.ndarray], bits: int) -> dict[Hashable, int]:
    """Errors cost the most, for the bytes saved, in a vocabulary and in the smallest matrices."""
    by_size: Counter[int] = Counter()
    for matrix in matrices.values():
        by_size[matrix.size] += matrix.size
    room, spared = by_size.total() * _SPARED_SHARE, 0
    for size in sorted(by_size):
        if (room := room - by_size[size]) >= 0:
            spared = size
    return {
        key: 8 if matrix.size <= spared or len(matrix) >= _VOCABULARY * matrix.shape[1] else bits
        for key, matrix in matrices.items()
    }


def _row_factors(uses: Sequence[tuple[Any, np.ndarray]]) -> dict[Hashable, Constant | None]:
    """Matrices that multiply the same data share theirs, and a table has none."""
    factors: dict[Hashable, Constant | None] = {}
    siblings: dict[Expr, list[np.ndarray]] = defaultdict(list)
    for call, columns in uses:
        if isinstance(call.attrs, Take):
            factors[storage_of(columns)] = None
        else:
            siblings[call.args[0]].append(columns)
    for matrices in siblings.values():
        if new := [columns for columns in matrices if storage_of(columns) not in factors]:
            factors |= dict.fromkeys(map(storage_of, new), Constant(row_sizes(new)))
    return factors


def _encoded(columns: np.ndarray, bits: int, factors: Constant | None) -> _Stored | None:
    words = encode_groups(columns, bits, None if factors is None else factors.array)
    return None if words is None else _Stored(Constant(words), bits, factors)


class _Rewriter(Decomposer):
    def __init__(
        self, stored: Mapping[Hashable, _Stored | None], builder: BlockBuilder, func: Function
    ) -> None:
        super().__init__(builder, func)
        self._stored = stored

    def visit_call(self, var: Var, call: Call) -> Expr | None:
        columns = _columns(call)
        if columns is None or (stored := self._stored.get(storage_of(columns))) is None:
            return None
        depth, dtype = columns.shape[1], var.struct_info.dtype
        if isinstance(call.attrs, Take):
            look_up = LookUpGroups(stored.bits, call.attrs.mode)
            return self.cast(look_up(stored.words, call.args[1], depth), dtype)
        data = self.builder.once(
            ("evened", call.args[0], stored.factors),
            lambda: self._evened(call.args[0], stored.factors),
        )
        self.keep_checks(call)
        return self.cast(Matmul()(data, DecodeGroups(stored.bits)(stored.words, depth)), dtype)

    def _evened(self, data: Expr, factors: Constant | None) -> Expr:
        wide = self.widened(data)
        return wide if factors is None else self.builder.leaf(wide * factors)
