"""The layers of neural networks."""

from tensormill.base.surface import publish
from tensormill.topi.nn.attention import attention
from tensormill.topi.nn.convolution import (
    conv,
    conv1d,
    conv1d_ncw,
    conv1d_nwc,
    conv2d,
    conv2d_hwcn,
    conv2d_nchw,
    conv2d_nhwc,
    conv3d_ncdhw,
    conv3d_ndhwc,
    convolve,
    depthwise_conv2d_nchw,
    depthwise_conv2d_nhwc,
    group_conv1d_ncw,
    group_conv1d_nwc,
    group_conv2d_nchw,
    group_conv2d_nhwc,
)
from tensormill.topi.nn.dense import batch_matmul, dense, matmul
from tensormill.topi.nn.elemwise import (
    bias_add,
    leaky_relu,
    prelu,
    relu,
    scale_shift_nchw,
    scale_shift_nhwc,
    softplus,
)
from tensormill.topi.nn.loss import cross_entropy_with_logits, nll_loss
from tensormill.topi.nn.normalization import (
    batch_norm,
    fast_softmax,
    group_norm,
    instance_norm,
    layer_norm,
    log_softmax,
    lrn,
    rms_norm,
    softmax,
)
from tensormill.topi.nn.padding import (
    circular_pad,
    dilate,
    mirror_pad,
    pad,
    reflect_pad,
    replicate_pad,
)
from tensormill.topi.nn.pooling import (
    adaptive_pool,
    adaptive_pool1d,
    adaptive_pool3d,
    avg_pool,
    global_pool,
    max_pool,
    pool1d,
    pool2d,
    pool3d,
)
from tensormill.topi.nn.resampling import (
    depth_to_space,
    flatten,
    pixel_shuffle,
    space_to_depth,
    upsampling,
)
from tensormill.topi.nn.transposed import (
    conv1d_transpose_ncw,
    conv2d_transpose_nchw,
    conv3d_transpose_ncdhw,
    convolve_transposed,
    group_conv2d_transpose_nchw,
)
from tensormill.topi.nn.utils import get_pad_tuple, get_pad_tuple1d, get_pad_tuple3d
from tensormill.topi.nn.window import Window

__getattr__, __dir__ = publish(
    __name__,
    modules="utils",
    internal="Window attention avg_pool convolve convolve_transposed max_pool",
)
