"""SqueezeNet (Iandola et al., 2016)."""

from __future__ import annotations

from collections.abc import Sequence

from tensormill.base.errors import InvalidValueError
from tensormill.classic.relay.expr import Expr, Function
from tensormill.classic.relay.op import concatenate, nn
from tensormill.classic.relay.testing import layers
from tensormill.classic.relay.testing.init import Workload, create_workload

__all__ = ["get_net", "get_workload"]

_SQUEEZED = (16, 16, 32, 32, 48, 48, 64, 64)  # the channels in the middle of each fire module
# The channels and the size of the first convolution, and the modules that a pooling comes before.
_VERSIONS = {"1.0": (96, 7, (1, 4, 8)), "1.1": (64, 3, (1, 3, 5))}


def _conv(data: Expr, name: str, channels: int, size: int, stride: int = 1) -> Expr:
    return nn.relu(layers.square_conv(data, name, channels, size, stride, has_bias=True))


def get_net(
    batch_size: int, image_shape: Sequence[int], num_classes: int, version: str, dtype: str
) -> Function:
    if version not in _VERSIONS:
        raise InvalidValueError(f"SqueezeNet has the versions '1.0' and '1.1', not {version!r}")
    channels, size, pooled = _VERSIONS[version]
    net = _conv(layers.image_input(batch_size, image_shape, dtype), "conv1", channels, size, 2)
    for number, squeezed in enumerate(_SQUEEZED, 1):
        if number in pooled:
            net = nn.max_pool2d(net, pool_size=(3, 3), strides=(2, 2))
        net = _conv(net, f"fire{number}_input_conv", squeezed, 1)
        sides = (("left", 1), ("right", 3))
        net = concatenate(
            [_conv(net, f"fire{number}_{x}_conv", 4 * squeezed, n) for x, n in sides], 1
        )
    net = _conv(nn.dropout(net), "conv_final", num_classes, 1)
    return layers.classifier(nn.batch_flatten(nn.global_avg_pool2d(net)))


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    version: str = "1.0",
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
) -> Workload:
    return create_workload(get_net(batch_size, image_shape, num_classes, version, dtype))
