"""The ways in which a graph grows. A step takes a tensor, adds nodes, and returns the last result.

It need not foresee every rule of ONNX: the builder takes back a step whose node is not valid.
"""

from fuzz.graphs.steps import (
    control,
    elementwise,
    indexing,
    layers,
    movement,
    patterns,
    quantized,
    reductions,
    windows,
)

_FAMILIES = control, elementwise, indexing, layers, movement, quantized, reductions, windows
OPERATORS = [step for each in _FAMILIES for step, odds in each.STEPS.items() for _ in range(odds)]
PATTERNS = [step for step, odds in patterns.STEPS.items() for _ in range(odds)]
