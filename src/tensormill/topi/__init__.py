"""The operator library: what each operator computes, written as tensor expressions."""

from tensormill.base.surface import publish
from tensormill.topi import image, nn, tag, utils
from tensormill.topi.broadcast import (
    add,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    broadcast_to,
    divide,
    elementwise,
    equal,
    floor_divide,
    floor_mod,
    greater,
    greater_equal,
    left_shift,
    less,
    less_equal,
    logical_and,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    mod,
    multiply,
    not_equal,
    power,
    right_shift,
    subtract,
    trunc_divide,
    trunc_mod,
    where,
)
from tensormill.topi.contraction import einsum, tensordot
from tensormill.topi.indexing import (
    adv_index,
    gather,
    gather_nd,
    gather_slices,
    index_tensor,
    one_hot,
    take,
)
from tensormill.topi.layout import layout_transform
from tensormill.topi.linear_algebra import matmul, matrix_product
from tensormill.topi.math import (
    abs,
    acos,
    acosh,
    arange,
    asin,
    asinh,
    atan,
    atanh,
    bitwise_not,
    cast,
    ceil,
    clip,
    cos,
    cosh,
    elemwise_sum,
    erf,
    exp,
    eye,
    fast_erf,
    fast_exp,
    fast_tanh,
    floor,
    full,
    full_like,
    hamming_window,
    identity,
    isfinite,
    isinf,
    isnan,
    log,
    log2,
    log10,
    logical_not,
    negative,
    reinterpret,
    round,
    rsqrt,
    sigmoid,
    sign,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    trunc,
)
from tensormill.topi.packing import pack, unpack
from tensormill.topi.quantization import dequantize, quantize
from tensormill.topi.reduction import (
    all,
    any,
    argmax,
    argmin,
    collapse_sum,
    logsumexp,
    max,
    mean,
    min,
    prod,
    std,
    sum,
    variance,
)
from tensormill.topi.scan import cumprod, cumsum, scanop
from tensormill.topi.scattering import (
    index_put,
    scatter_elements,
    scatter_nd,
    scatter_slices,
    slice_scatter,
)
from tensormill.topi.searching import multinomial_from_uniform, searchsorted
from tensormill.topi.slicing import dynamic_strided_slice, flip, slice_axis, split, strided_slice
from tensormill.topi.sorting import argsort, median, sort, topk
from tensormill.topi.transform import (
    concatenate,
    expand_dims,
    meshgrid,
    ndarray_size,
    repeat,
    reshape,
    sequence_mask,
    shape,
    squeeze,
    stack,
    tile,
    transpose,
    trilu,
)


def _name_made_functions(namespace: dict[str, object]) -> None:
    """Name each function that a factory made by its shortest name here: its kernel takes that."""
    for name in sorted(namespace, key=len):
        if "<locals>" in getattr(function := namespace[name], "__qualname__", ""):
            function.__name__ = function.__qualname__ = name  # type: ignore[attr-defined]


_name_made_functions(globals())
_name_made_functions(vars(nn))

__getattr__, __dir__ = publish(
    __name__,
    modules="broadcast image math nn reduction scan tag testing transform utils vision",
    internal="dequantize elementwise gather_slices matrix_product pack quantize scatter_slices "
    "slice_axis unpack",
)
