"""The first MobileNet (Howard et al., 2017)."""

from __future__ import annotations

from collections.abc import Sequence

from tensormill.classic.relay.expr import Expr, Function, var
from tensormill.classic.relay.op import nn
from tensormill.classic.relay.testing import layers
from tensormill.classic.relay.testing.init import Workload, create_workload

__all__ = ["get_workload", "mobile_net"]

# The channels that each block gives, and its stride.
_FIRST = ((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2))
_DEEP, _SHALLOW = (*[(512, 1)] * 5, (1024, 2), (1024, 1)), ((1024, 2), (1024, 2))


def mobile_net(
    num_classes: int = 1000,
    data_shape: Sequence[int] = (1, 3, 224, 224),
    dtype: str = "float32",
    alpha: float = 1.0,
    is_shallow: bool = False,
    layout: str = "NCHW",
) -> Function:
    """`alpha` scales the number of channels."""
    kernel_layout, width = layers.conv_kernel_layout(layout, is_depthwise=True), int(32 * alpha)

    def activated(data: Expr, name: str) -> Expr:
        return nn.relu(layers.batch_norm_infer(data, name=name, axis=layout.index("C")))

    net: Expr = var("data", shape=data_shape, dtype=dtype)
    net = layers.square_conv(net, "conv_block_1_conv", width, 3, 2, layout)
    net = activated(net, "conv_block_1_bn")
    for number, (channels, stride) in enumerate(_FIRST + (_SHALLOW if is_shallow else _DEEP), 1):
        name = f"separable_conv_block_{number}"
        net = layers.conv2d(
            net, name=f"{name}_depthwise_conv1", channels=width, groups=width, kernel_size=(3, 3),
            strides=(stride, stride), padding=(1, 1), data_layout=layout,
            kernel_layout=kernel_layout,
        )  # fmt: skip
        net, width = activated(net, f"{name}_bn1"), int(channels * alpha)
        net = activated(
            layers.square_conv(net, f"{name}_conv2", width, 1, 1, layout), f"{name}_bn2"
        )
    net = nn.batch_flatten(nn.global_avg_pool2d(net, layout=layout))
    return layers.classifier(layers.dense_add_bias(net, units=num_classes, name="fc"))


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Workload:
    return create_workload(
        mobile_net(num_classes, (batch_size, *image_shape), dtype, layout=layout)
    )
