"""The operators in plain NumPy, to check kernels against. They share no code with TOPI."""

from tensormill.base.surface import publish
from tensormill.topi.testing.arrays import (
    batch_matmul,
    dense,
    depth_to_space_python,
    gather_nd_python,
    gather_python,
    one_hot,
    sequence_mask,
    space_to_depth_python,
    strided_slice_python,
    upsampling_python,
)
from tensormill.topi.testing.normalization import (
    batch_norm,
    group_norm_python,
    instance_norm_python,
    l2_normalize_python,
    layer_norm_python,
    log_softmax_python,
    lrn_python,
    rms_norm_python,
    softmax_python,
)
from tensormill.topi.testing.windows import (
    adaptive_pool,
    conv1d_ncw_python,
    conv1d_transpose_ncw_python,
    conv2d_hwcn_python,
    conv2d_nchw_python,
    conv2d_nhwc_python,
    conv2d_transpose_nchw_python,
    conv3d_ncdhw_python,
    conv3d_ndhwc_python,
    conv3d_transpose_ncdhw_python,
    depthwise_conv2d_python_nchw,
    depthwise_conv2d_python_nhwc,
    dilate_python,
    group_conv1d_ncw_python,
    poolnd_python,
)

__getattr__, __dir__ = publish(__name__)
