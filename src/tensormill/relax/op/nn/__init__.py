"""The operators of neural networks."""

from tensormill.base.surface import publish
from tensormill.relax.op.nn import (
    activation,
    dot_product,
    loss,
    normalization,
    padding,
    patches,
    rectifiers,
    recurrent,
    windows,
)
from tensormill.relax.operator import operator_functions

__getattr__, __dir__ = publish(
    __name__,
    internal="deformed_patches exp_less_one exponential_unit linear_attention log_one_plus "
    "max_pool1d_indices max_pool2d_indices max_pool3d_indices operator_functions "
    "recurrence roi_align roi_pool softsign sum_patches sum_pool1d sum_pool2d "
    "sum_pool3d tanh_softplus_gate",
    made=operator_functions("relax.nn."),
)
