"""Small random kernels, with arguments on which every order of summation is exact."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from fuzz.schedules.chain import Chain
from fuzz.schedules.rare_stages import RARE_STAGES
from fuzz.schedules.scripts import SCRIPTS
from fuzz.schedules.stages import STAGES, broadcast
from fuzz.schedules.written import WRITTEN
from tensormill import te, tir
from tensormill.tir.evaluate import Evaluator

_COMMON_DTYPES = ["float32", "int32"]
_ALL_DTYPES = [*_COMMON_DTYPES * 3, "float64", "int64", "int16", "int8", "uint8"]


@dataclass
class Kernel:
    func: tir.PrimFunc
    sizes: dict[tir.Var, int]  # a value for each open dimension
    extents: Sequence[int] = ()  # all that were drawn, open or not

    def arguments(self, seed: int = 0) -> list[np.ndarray]:
        """Small whole numbers, in the outputs too, so that a missed init shows."""
        rng = np.random.default_rng(seed)
        size = Evaluator({var: var.dtype.numpy.type(n) for var, n in self.sizes.items()})
        return [
            rng.integers(-3, 4, [int(size(n)) for n in buffer.shape]).astype(buffer.dtype.numpy)
            for buffer in self.func.buffers
        ]


def random_kernel(
    rng: Random, varied: bool = False, extents: Sequence[int] = (), most_stages: int = 4
) -> Kernel:
    """A chain of TE stages, or now and then a kernel that TE cannot express.

    A `varied` one may have the rare stages, and types and lengths that not every GPU takes.
    """
    chain = Chain(rng, varied, extents)
    if rng.random() < (0.3 if varied else 0.2):
        func = rng.choice(WRITTEN + SCRIPTS * 2 if varied else WRITTEN)(
            chain.extent(), chain.extent()
        )
        return Kernel(func, chain.sizes, chain.extents)
    shape = chain.extent(), chain.extent()
    chain.dtype = rng.choice(_ALL_DTYPES if varied else _COMMON_DTYPES)
    chain.stages.append(chain.new_input(*shape))
    choices = STAGES + RARE_STAGES if varied else STAGES
    for name in "BCDE"[: min(rng.randint(1, 3 if varied else 4), most_stages)]:
        make = rng.choice(choices if chain.last.ndim == 2 else [broadcast])
        chain.stages.append(make(chain, name))
    visible = [stage for stage in chain.stages[1:-1] if rng.random() < 0.12]
    func = te.create_prim_func([*chain.inputs, *visible, chain.last])
    return Kernel(func, chain.sizes, chain.extents)
