"""The operators of Relax, as functions under TVM's names. See `relax.operator` to add one."""

import sys
from typing import Any

from tensormill.base.aliases import MODULES
from tensormill.base.surface import publish
from tensormill.relax.op import (
    bitwise,
    casts,
    combine,
    create,
    elementwise,
    image,
    index,
    linear_algebra,
    logic,
    manipulate,
    memory,
    nn,
    packed_blocks,
    qdq,
    ranking,
    scatter,
    search,
    sequences,
    sets,
    signal,
    sorting,
    statistical,
    trigonometry,
    uniform,
    vision,
)
from tensormill.relax.op.builtin import (
    assert_op,
    assert_shape,
    call_builtin_with_ctx,
    call_dps_packed,
    call_inplace_packed,
    call_packed,
    call_pure_packed,
    call_py_func,
    call_tir,
    call_tir_inplace,
    invoke_closure,
    invoke_pure_closure,
    make_closure,
    null_value,
    print,
    shape_of,
    tensor_to_shape,
)
from tensormill.relax.op.linear_algebra import linear
from tensormill.relax.op.placement import hint_on_device, to_vdevice
from tensormill.relax.op.scatter import masked_fill
from tensormill.relax.op.vision import all_class_non_max_suppression
from tensormill.relax.operator import operator_functions

_operator, _operator_names = operator_functions("relax.")
# These show in optimised graphs, so a script may hold them.
_COMPILERS_OWN = (
    "as_words assert_shape bitcast conv1d_of_words conv2d_of_words conv3d_of_words "
    "cosine_window cumulative_logsumexp decode_groups dequantize_blocks determinant "
    "first_in_order fourier_transform frames fresh_key group_equal interleave_phases "
    "look_up_groups mask_scores matmul_of_groups matmul_of_words mel_weights "
    "overwrite_steps pack quantization_parameters reverse_prefixes saturating_cast "
    "scalar_to_tensor scales_of_rows slice_axis sums_of_rows tensor_of "
    "to_power_of_two uniform_from_key uniform_from_seed unpack unpack_bits "
    "winograd_conv2d words_of_rows"
)


def _find(name: str) -> Any:
    """An operator, or one of TVM's modules that is only another name for this one."""
    return sys.modules[__name__] if f"relax.op.{name}" in MODULES else _operator(name)


__getattr__, __dir__ = publish(
    __name__,
    modules="builtin create image index linear_algebra manipulate memory nn qdq search "
    "sorting statistical vision",
    internal=f"MODULES operator_functions {_COMPILERS_OWN}",
    made=(_find, _operator_names),
)
# TVM draws the lines between these elsewhere, so each offers every operator.
for _family in (create, index, linear_algebra, manipulate, qdq, search, sorting, statistical):
    vars(_family).setdefault("__getattr__", _operator)
