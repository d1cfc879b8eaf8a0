"""VGG (Simonyan and Zisserman, 2014)."""

from __future__ import annotations

from collections.abc import Sequence

from tensormill.base.errors import InvalidValueError
from tensormill.classic.relay.expr import Function
from tensormill.classic.relay.op import nn
from tensormill.classic.relay.testing import layers
from tensormill.classic.relay.testing.init import Workload, create_workload

__all__ = ["get_net", "get_workload"]

_CHANNELS = (64, 128, 256, 512, 512)
_CONVOLUTIONS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


def get_net(
    batch_size: int,
    image_shape: Sequence[int],
    num_classes: int,
    dtype: str,
    num_layers: int = 11,
    batch_norm: bool = False,
) -> Function:
    if num_layers not in _CONVOLUTIONS:
        raise InvalidValueError(f"VGG has 11, 13, 16 or 19 layers, not {num_layers}")
    net = layers.image_input(batch_size, image_shape, dtype)
    for stage, (channels, count) in enumerate(zip(_CHANNELS, _CONVOLUTIONS[num_layers]), 1):
        for number in range(1, count + 1):
            net = layers.square_conv(net, f"conv{stage}_{number}", channels, 3, has_bias=True)
            if batch_norm:
                net = layers.batch_norm_infer(net, name=f"bn{stage}_{number}")
            net = nn.relu(net)
        net = nn.max_pool2d(net, pool_size=(2, 2), strides=(2, 2))
    net = nn.batch_flatten(net)
    for name in ("fc6", "fc7"):
        net = nn.dropout(nn.relu(layers.dense_add_bias(net, units=4096, name=name)))
    return layers.classifier(layers.dense_add_bias(net, units=num_classes, name="fc8"))


def get_workload(
    batch_size: int,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    num_layers: int = 11,
    batch_norm: bool = False,
) -> Workload:
    net = get_net(batch_size, image_shape, num_classes, dtype, num_layers, batch_norm)
    return create_workload(net)
