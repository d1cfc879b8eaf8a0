"""ResNet with its activations before the convolutions (He et al., 2016)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tensormill.base.errors import InvalidValueError
from tensormill.classic.relay.expr import Expr, Function
from tensormill.classic.relay.op import nn
from tensormill.classic.relay.testing import layers
from tensormill.classic.relay.testing.init import Workload, create_workload

__all__ = ["get_net", "get_workload"]

_UNITS = {
    18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3),
    200: (3, 24, 36, 3), 269: (3, 30, 48, 8),
}  # fmt: skip
_THUMBNAIL, _CIFAR = 28, 32  # up to these heights it has three stages, and no pooling at the start


def _normalized(data: Expr, name: str, layout: str, scale: bool = True) -> Expr:
    axis = layout.index("C")
    return layers.batch_norm_infer(data, name=name, epsilon=2e-5, axis=axis, scale=scale)


def _unit(
    data: Expr,
    num_filter: int,
    stride: int,
    dim_match: bool,
    name: str,
    bottle_neck: bool = True,
    data_layout: str = "NCHW",
) -> Expr:
    conv, narrow = partial(layers.square_conv, layout=data_layout), num_filter // 4
    steps = [(narrow, 1), (narrow, 3), (num_filter, 1)] if bottle_neck else [(num_filter, 3)] * 2
    net = shortcut = data
    for number, (channels, size) in enumerate(steps, 1):
        net = nn.relu(_normalized(net, f"{name}_bn{number}", data_layout))
        if number == 1 and not dim_match:
            shortcut = conv(net, f"{name}_sc", num_filter, 1, stride)
        net = conv(net, f"{name}_conv{number}", channels, size, stride if number == 1 else 1)
    return net + shortcut


def _stages(depth: int, height: int) -> tuple[Sequence[int], int, bool]:
    """The units of each stage, the channels of the stem, and whether a unit has a bottleneck."""
    if height > _THUMBNAIL:
        if depth not in _UNITS:
            raise InvalidValueError(
                f"a ResNet has {', '.join(map(str, _UNITS))} layers, not {depth}"
            )
        return _UNITS[depth], 64, depth >= 50
    has_bottlenecks = depth >= 164
    units, rest = divmod(depth - 2, 9 if has_bottlenecks else 6)
    if rest or units < 1:
        raise InvalidValueError(
            f"a ResNet for small images cannot have {depth} layers",
            hint="it has 6n + 2, or from 164 on 9n + 2",
        )
    return [units] * 3, 16, has_bottlenecks


def get_net(
    batch_size: int,
    num_classes: int,
    num_layers: int = 50,
    image_shape: Sequence[int] = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
) -> Function:
    layers.conv_kernel_layout(layout)
    height = image_shape[layout.index("H") - 1]
    stages, width, has_bottlenecks = _stages(num_layers, height)
    net = _normalized(layers.image_input(batch_size, image_shape, dtype), "bn_data", layout, False)
    if height <= _CIFAR:
        net = layers.square_conv(net, "conv0", width, 3, 1, layout)
    else:
        net = layers.square_conv(net, "conv0", width, 7, 2, layout)
        net = nn.relu(_normalized(net, "bn0", layout))
        net = nn.max_pool2d(net, pool_size=(3, 3), strides=(2, 2), padding=(1, 1), layout=layout)
    for stage, units in enumerate(stages):
        channels = width * 2**stage * (4 if has_bottlenecks else 1)
        for unit in range(units):
            name, stride = f"stage{stage + 1}_unit{unit + 1}", 2 if stage and not unit else 1
            net = _unit(net, channels, stride, unit > 0, name, has_bottlenecks, layout)
    net = nn.global_avg_pool2d(nn.relu(_normalized(net, "bn1", layout)), layout=layout)
    logits = layers.dense_add_bias(nn.batch_flatten(net), units=num_classes, name="fc1")
    return layers.classifier(logits)


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    num_layers: int = 18,
    image_shape: Sequence[int] = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
) -> Workload:
    return create_workload(get_net(batch_size, num_classes, num_layers, image_shape, layout, dtype))
