"""Compiling a checkpoint. Only this file, `llama` and `weights` import the compiler."""

from __future__ import annotations

from tensormill.base.host import return_freed_memory
from tensormill.driver import cache
from tensormill.driver.graphs import module_of, prepared
from tensormill.driver.kernels import Progress, with_callees
from tensormill.driver.tuned import consulting
from tensormill.driver.tuned_graph import fuse_graph
from tensormill.frontend.nn.exporter import Exporter
from tensormill.frontend.nn.spec import ModuleSpec
from tensormill.ir import IRModule
from tensormill.ir.transform import PassContext
from tensormill.llm.checkpoint import Checkpoint
from tensormill.llm.compiled import CompiledModel
from tensormill.llm.llama import Llama
from tensormill.llm.weights import load_llama
from tensormill.relax import transform
from tensormill.relax.host import lower_to_host, public_graphs
from tensormill.schedule.database import Database
from tensormill.target import Target


def compile_checkpoint(
    checkpoint: Checkpoint,
    quantize: str | None,
    target: Target,
    threads: int,
    progress: Progress | None,
) -> CompiledModel:
    """The model comes without its text files."""
    config = checkpoint.config()
    # Each stage makes new weights, so the old ones must go at once.
    with target, consulting(target):
        mod = export(load_llama(checkpoint))
        if quantize:
            mod = transform.QuantizeWeights(quantize)(mod)
            return_freed_memory()
        mod = fuse_graph(prepared(mod), target)
        return_freed_memory()
        host = lower_to_host(mod, public_graphs(mod), target.kind.default_device_type)
        mod = with_callees(mod, host.description["kernels"])
        return_freed_memory()
        module = module_of(host, mod, target, threads, progress)
    return CompiledModel(
        module,
        files={},
        vocab_size=config.vocab_size,
        context_length=config.rotary.context_length,
        quantize=quantize,
        layers=len(config.windows),
        key_heads=config.num_key_value_heads,
        head_dim=config.head_dim,
    )


def export(model: Llama) -> IRModule:
    """The graphs, with the weights as constants that they share."""
    spec = ModuleSpec.from_raw(model.get_default_spec(), model)
    return Exporter(spec, embeds_weights=True).build()


def is_customized(target: Target) -> bool:
    """Whether a pass context, a tuning database or a user's back end has a say in the build."""
    has_options = PassContext.current().options != PassContext().options
    return has_options or Database.current() is not None or not cache.is_usable(target)
