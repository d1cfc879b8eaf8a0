"""Two new back ends: C for a chip with its own library, and a simulator in Python.

A package can ship either one, so that its users need no import. In its pyproject.toml:

    [project.entry-points."tensormill.backends"]
    dsp = "my_package:DSPBackend"
"""

import functools

import numpy as np

import tensormill as tm
from tensormill import codegen, te, tir

LIBRARY = """
// A real back end would include the chip's header here.
static float dsp_sigmoid(float x) { return 1 / (1 + __builtin_expf(-x)); }
"""


@codegen.register_backend("dsp")
class DSPBackend(codegen.CBackend):
    """It inherits the C emitter, and states only what differs."""

    dialect = codegen.C.derive("DSP C", preamble=LIBRARY, no_alias="__restrict__")
    functions = {("tir.sigmoid", "float32"): "dsp_sigmoid"}
    options = {"board": "evaluation"}  # so the target may be "dsp -board=production"

    def module_text(self, mod, target):
        return f"// For the {target.attrs['board']} board.\n" + super().module_text(mod, target)


@codegen.register_backend("simulator")  # or, as in TVM, tm.register_func("target.build.simulator")
def build_for_simulator(mod, target):
    """A back end may be one function. It returns a runtime module, or a dict of functions."""

    def run(func, *args):
        arrays = (np.asarray(arg) if hasattr(arg, "shape") else arg for arg in args)
        tir.interpret(func, *arrays)

    return {f.attrs["global_symbol"]: functools.partial(run, f) for f in mod.functions.values()}


X = te.placeholder((16,), name="X")
Y = te.compute((16,), lambda i: X[i] * te.sigmoid(X[i]), name="Y")
swish = te.create_prim_func([X, Y])

x = np.linspace(-4, 4, 16, dtype="float32")
for target in ("dsp", "simulator"):
    y = np.zeros_like(x)
    tm.build(swish, target=target)(x, y)
    np.testing.assert_allclose(y, x / (1 + np.exp(-x)), rtol=1e-5)

source = tm.build(swish, target="dsp -board=production").get_source()
assert source.startswith("// For the production board.") and "= dsp_sigmoid(" in source
