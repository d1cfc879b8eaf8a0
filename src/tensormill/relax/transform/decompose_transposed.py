"""Make a transposed convolution with constant weights an ordinary one, whose weights get packed.

conv_transpose(x, W)     ->     interleave_phases(conv(x, the filters of each phase of W))
"""

from __future__ import annotations

import numpy as np

from tensormill import te
from tensormill.ir.transform import Pass
from tensormill.relax.expr import Call, Constant, Expr, Var
from tensormill.relax.instance import has_instance
from tensormill.relax.mutator import mutator_pass
from tensormill.relax.op.implementations import InterleavePhases
from tensormill.relax.op.nn.windows import CONVS, ConvTranspose
from tensormill.relax.transform.decompose_ops import Decomposer
from tensormill.topi.nn.transposed import filters_of_phases, window_of_phases

_BEYOND_EVERY_LEVEL = 100


def DecomposeTransposedConv() -> Pass:
    return mutator_pass("DecomposeTransposedConv", _PhaseSplitter, opt_level=2)


def SumTransposedTaps() -> Pass:
    """Keep a NaN where it belongs, at the cost of speed. It runs only as a `required_pass`."""
    return mutator_pass("SumTransposedTaps", _TapSummer, opt_level=_BEYOND_EVERY_LEVEL)


class _TapSummer(Decomposer):
    def visit_call(self, var: Var, call: Call) -> Expr | None:
        given = call.attrs
        if not (isinstance(given, ConvTranspose) and has_instance(call)):
            return None
        if isinstance(weight := call.args[1], Constant) and _phases_are_exact(given, weight.array):
            return None
        self.keep_checks(call)
        return self.builder.call_te(
            given.summed, *call.args, in_phases=False, primfunc_name_hint="conv_transpose"
        )


def _phases_are_exact(given: ConvTranspose, weight: np.ndarray) -> bool:
    """No zero fills out a filter, and no weight makes a NaN of the padding."""
    sizes = (weight.shape[axis] for axis in given.weight_axes[2:])
    steps = zip(sizes, given.strides, given.dilation)
    is_even = all(stride == 1 or (gap == 1 and size % stride == 0) for size, stride, gap in steps)
    return is_even and bool(np.isfinite(weight).all())


class _PhaseSplitter(Decomposer):
    def visit_call(self, var: Var, call: Call) -> Expr | None:
        match call:
            case Call(args=(data, Constant(array)), attrs=ConvTranspose() as given) if (
                array.size and has_instance(call) and given.data_layout == given.out_layout
            ):
                self.keep_checks(call)
            case _:
                return None
        weight = te.placeholder(call.args[1].struct_info.shape, call.args[1].struct_info.dtype)
        window = given.window_for(weight)
        phased = window_of_phases(window, given.output_padding)
        filters = filters_of_phases(weight, given.weight_axes, window, phased, given.groups)
        conv = CONVS[given.rank](
            padding=tuple(phased.padding),
            dilation=phased.dilation,
            groups=given.groups,
            data_layout=given.data_layout,
            kernel_layout=f"{given.letters}IO",
            out_dtype=given.out_dtype,
        )
        phases = conv(data, Constant(te.evaluate(filters, {weight: array})))
        cuts, sizes = given.padding[: given.rank], window.split(var.struct_info.shape)[2]
        return InterleavePhases(tuple(window.axes), given.strides, given.groups)(
            phases, cuts, sizes
        )
