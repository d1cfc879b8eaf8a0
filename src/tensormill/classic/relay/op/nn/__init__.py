"""The layers of neural networks."""

from tensormill.base.surface import publish
from tensormill.classic.relay.lacking import LAYERS
from tensormill.classic.relay.op.nn.layers import (
    batch_matmul,
    batch_norm,
    bias_add,
    cross_entropy,
    cross_entropy_with_logits,
    dense,
    dropout,
    dropout_raw,
    fast_softmax,
    group_norm,
    instance_norm,
    l2_normalize,
    layer_norm,
    leaky_relu,
    log_softmax,
    lrn,
    matmul,
    nll_loss,
    prelu,
    relu,
    softmax,
)
from tensormill.classic.relay.op.nn.rearranging import (
    batch_flatten,
    depth_to_space,
    dilate,
    mirror_pad,
    pad,
    space_to_depth,
    upsampling,
)
from tensormill.classic.relay.op.nn.windows import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    conv1d,
    conv1d_transpose,
    conv2d,
    conv2d_transpose,
    conv3d,
    conv3d_transpose,
    global_avg_pool1d,
    global_avg_pool2d,
    global_avg_pool3d,
    global_max_pool1d,
    global_max_pool2d,
    global_max_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)

globals().update(LAYERS)

__getattr__, __dir__ = publish(__name__, internal="LAYERS")
