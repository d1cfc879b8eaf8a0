"""The passes that Relax has, run on the way there and back; and those that every build does.

The way back keeps what a program computes, and may spell it otherwise: local functions are inlined,
for one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensormill.base.errors import UnsupportedError
from tensormill.classic.relay import op
from tensormill.classic.relay.converter import to_relax
from tensormill.classic.relay.expr import Function
from tensormill.classic.relay.op.table import is_call_of
from tensormill.classic.relay.reader import from_relax
from tensormill.classic.relay.rewriting import Rule, rewritten
from tensormill.classic.relay.transform.infer_type import typed
from tensormill.ir import IRModule
from tensormill.ir.transform import Pass, PassContext
from tensormill.relax import transform


def _by_relax(name: str, level: int, *passes: Pass, rule: Rule | None = None) -> Pass:
    def run(mod: IRModule) -> IRModule:
        graphs = to_relax(mod, public=list(mod))
        with PassContext():  # the user's instruments watch Relay
            for each in passes:
                graphs = each(graphs)
        result = from_relax(graphs)
        for key, func in mod.functions_of(Function).items():
            result[key] = rewritten(result[key], rule).with_attrs(func.attrs)
        return typed(result)

    return Pass(name, run, level)


def _folding_scales(name: str) -> Callable[[], Pass]:
    """A constant scale for each channel goes into the constant weights of the layer before it."""
    return lambda: _by_relax(name, 3, transform.FoldConstant(), transform.FoldScaleAxis())


FoldScaleAxis, BackwardFoldScaleAxis = map(
    _folding_scales, ["FoldScaleAxis", "BackwardFoldScaleAxis"]
)


def FoldExplicitPadding() -> Pass:
    return _by_relax("FoldExplicitPadding", 0, transform.FoldPadding())


def ToMixedPrecision(mixed_precision_type: str = "float16", missing_op_mode: int = 1) -> Pass:
    """Products take float16 operands and sum in float32. The results keep their types."""
    if mixed_precision_type != "float16":
        raise UnsupportedError(f"the mixed precision type is float16, not {mixed_precision_type}")
    return _by_relax("ToMixedPrecision", 0, transform.ToMixedPrecision())


def ConvertLayout(desired_layouts: Mapping[str, Sequence[str]]) -> Pass:
    """For example {"nn.conv2d": ["NHWC", "default"]}. The layouts spread to the neighbours."""
    table = {}
    moves: dict[tuple[int, ...], tuple[str, str]] = {}  # the layouts that a transpose is between
    for name, (data, *rest) in desired_layouts.items():
        defaults = getattr(op.get(name), "defaults", {})
        usual = [
            defaults[key] for key in ("data_layout", "layout", "kernel_layout") if key in defaults
        ]
        kernel = usual[1:] if data.startswith("NC") else [f"{x[2:]}{x[1::-1]}" for x in usual[1:]]
        table[f"relax.{name}"] = layouts = [data, *(kernel if rest in ([], ["default"]) else rest)]
        for pair in zip(usual, layouts):
            for old, new in (pair, pair[::-1]):
                moves.setdefault(tuple(map(old.find, new)), (old, new))

    def named(call: Any, old: Any) -> Any:
        is_move = is_call_of(call, "transpose") and call.attrs.axes in moves
        return op.layout_transform(*call.args, *moves[call.attrs.axes]) if is_move else None

    return _by_relax("ConvertLayout", 3, transform.ConvertLayout(table), rule=named)


def _left_to_the_build(name: str, opt_level: int) -> Callable[..., Pass]:
    def make(*hints: Any, **named_hints: Any) -> Pass:
        """It changes nothing: the build makes this choice, for its target."""
        return Pass(name, typed, opt_level)

    make.__name__ = name
    return make


LEFT_TO_THE_BUILD = {
    name: _left_to_the_build(name, level)
    for level, names in {
        0: "PlanDevices",
        3: "AlterOpLayout CanonicalizeCast ForwardFoldScaleAxis",
        4: "CombineParallelBatchMatmul CombineParallelConv2D CombineParallelDense FastMath",
    }.items()
    for name in names.split()
}
