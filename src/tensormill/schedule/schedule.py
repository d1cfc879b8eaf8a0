"""The Schedule class: it resolves handles, calls a primitive, and keeps the result."""

from __future__ import annotations

import copy
import functools
import inspect
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, get_type_hints

from tensormill.base.aliases import MissingName
from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean
from tensormill.base.surface import internal
from tensormill.ir import GlobalVar, IRModule, substitute, walk
from tensormill.schedule import (
    annotating,
    blockize,
    cache,
    compute_at,
    inline,
    layout,
    loop_kinds,
    loop_pieces,
    loops,
    padding,
    queries,
    reduction,
    reindex,
    sampling,
    storage,
    tensorize,
)
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.handles import (
    Handle,
    Location,
    LoopRV,
    StepParameter,
    handle_of,
    map_items,
    node_of,
)
from tensormill.schedule.masking import skip_masked
from tensormill.schedule.prefetch import prefetch, prefetch_rows
from tensormill.schedule.recorded import Observed, handles_in, record
from tensormill.schedule.trace import Instruction, InstructionKind, Trace
from tensormill.schedule.tree import Tree
from tensormill.tir import Block, BlockRealize, For, PrimExpr, PrimFunc, Var, op, verify_well_formed
from tensormill.tir.arith import Analyzer

ExprRV = PrimExpr  # an expression in the variables that the `sample_*` steps return


@internal("__init__")
@dataclass(frozen=True)
class StmtSRef:
    """A loop or a block as it is now, and the loop or block round it."""

    stmt: For | Block
    parent: StmtSRef | None


def primitive(step: Callable[..., Any]) -> Callable[..., Any]:
    """The method for `step`, a pure function of a `Tree`.

    `step` returns a new function, loops or blocks, or a pair of both. A refusal changes nothing.
    A step that samples takes a generator too, and returns its values and its decision.
    """
    name, is_sampling = step.__name__, step.__name__.startswith("sample_")
    parameters = list(inspect.signature(step).parameters.values())
    signature = inspect.Signature(parameters[1 + is_sampling :])
    types = get_type_hints(step)
    takers = {each.name: StepParameter(name, each, types.get(each.name)) for each in parameters}

    @functools.wraps(step)
    def method(self: Schedule, *args: Any, **options: Any) -> Any:
        args, options = map_items((args, options), Observed, _FUNCTIONS)
        try:
            bound = signature.bind(*args, **options)
        except TypeError as error:
            raise InvalidTypeError(f"{name}: {error}") from None
        home = bound.arguments.get("func_name") or self._home_of((args, options))
        tree, decision = self._tree_of(home), None
        try:
            for key, value in bound.arguments.items():
                nodes = takers[key].nodes_for(value, tree)
                bound.arguments[key] = map_items(nodes, self._sampled, PrimExpr)
            if is_sampling and (decider := sampling.DECIDER.get()):
                bound.arguments["decision"] = decider(self.trace, name, tree, bound.arguments)
            outcome = step(tree, *[self._rng][:is_sampling], *bound.args, **bound.kwargs)
        except ScheduleError as error:
            error.func = tree.func if self._shows_places else None
            raise
        if is_sampling:
            func, (found, decision) = tree.func, outcome
            args, options = args[: len(signature.parameters) - 1], dict(options)
            options.pop("decision", None)
        else:
            outcome = (outcome, None) if isinstance(outcome, PrimFunc) else outcome
            func, found = outcome if isinstance(outcome, tuple) else (tree.func, outcome)
        result = map_items(found, handle_of, (For, Block, BlockRealize, Location))
        if is_sampling:
            result = map_items(result, self._new_sample, (int, type(None)))
        inst = record((args, options, result), tree.func, self._samples)
        if func is not tree.func:
            func = storage.without_stale_alignments(tree, func)
            if self._verifies:
                verify_well_formed(func)
            self._trees[home] = Tree(func)
        self.trace.append(Instruction(InstructionKind(name), *inst), decision)
        return result

    method.__signature__ = signature.replace(  # type: ignore[attr-defined]
        parameters=[parameters[0].replace(name="self"), *signature.parameters.values()]
    )
    _STEPS.add(name)
    return method


_FUNCTIONS = (type(primitive), functools.partial)
_STEPS = {"work_on", "enter_postproc"}


@internal("STEPS func")
class Schedule:
    """Transforms the PrimFuncs of a module step by step. Each keeps its result, or is refused.

    With a `debug_mask` other than "none", the function is verified after each step. With an
    `error_render_level` other than "detail", a refusal shows no code. Every step is checked,
    whatever `enable_check` says.
    """

    STEPS: ClassVar[set[str]] = _STEPS

    def __init__(
        self,
        mod: PrimFunc | IRModule,
        *,
        seed: int | None = None,
        debug_mask: str | int = "none",
        error_render_level: str = "detail",
        enable_check: bool = True,
    ) -> None:
        if not isinstance(mod, PrimFunc | IRModule):
            raise InvalidTypeError(f"cannot schedule a {type(mod).__name__}: give a PrimFunc")
        if not isinstance(debug_mask, int) and debug_mask not in ("none", "all"):
            raise InvalidValueError(f'debug_mask must be "none", "all" or an int: {debug_mask!r}')
        if error_render_level not in ("detail", "fast", "none"):
            raise InvalidValueError('error_render_level must be "detail", "fast" or "none"')
        self._mod = mod.clone() if isinstance(mod, IRModule) else IRModule({"main": mod})
        names = list(self._mod.functions_of(PrimFunc))
        if not names:
            raise InvalidValueError("to be scheduled, a module needs a PrimFunc")
        self._name = "main" if "main" in names else names[0] if len(names) == 1 else ""
        self._trees: dict[str, Tree] = {}
        self._samples: dict[Var, int | None] = {}
        self._verifies = debug_mask not in ("none", 0)
        self._shows_places = error_render_level == "detail"
        self.trace = Trace()
        self.seed(seed)

    def __getattr__(self, name: str) -> NoReturn:
        public = (each for each in dir(type(self)) if not each.startswith("_"))
        raise MissingName(f"a Schedule has no {name!r}", hint=did_you_mean(name, public))

    @property
    def func(self) -> PrimFunc:
        """The function that is being worked on."""
        return self._tree_of(self._name).func

    @property
    def mod(self) -> IRModule:
        mod = self._mod.clone()
        for name, tree in self._trees.items():
            mod[name] = tree.func
        return mod

    @property
    def func_working_on(self) -> GlobalVar | None:
        return GlobalVar(self._name) if self._name else None

    def work_on(self, func_name: str) -> None:
        """Look for blocks in this function from now on. Handles into others stay valid."""
        self._name = self._require_function(func_name)
        self.trace.append(Instruction(InstructionKind("work_on"), (func_name,), {}, None))

    def _require_function(self, name: str) -> str:
        names = self._mod.functions_of(PrimFunc)
        if not isinstance(name, str) or name not in names:
            hint = did_you_mean(str(name), names)
            raise InvalidValueError(f"the module has no PrimFunc {name!r}", hint=hint)
        return name

    def enter_postproc(self) -> None:
        """Mark the rest of the trace as what `remove_postproc` leaves out."""
        self.trace.append(Instruction(InstructionKind("enter_postproc"), (), {}, None))

    def seed(self, seed: int | None) -> None:
        """Start the choices of the `sample_*` steps afresh; with None or -1, unpredictably."""
        if seed is not None and not isinstance(seed, int):
            raise InvalidTypeError(f"a seed must be an int or None, not {seed!r}")
        self._rng = random.Random(None if seed == -1 else seed)

    def fork_seed(self) -> int:
        return self._rng.randrange(1, 2**31 - 1)

    def copy(self) -> Schedule:
        """A schedule that goes on from here on its own. The handles so far are valid in both."""
        other = copy.copy(self)
        other._trees, other._samples = dict(self._trees), dict(self._samples)
        other.trace = Trace(self.trace.insts, self.trace.decisions)
        other.seed(self.fork_seed())
        return other

    def show(self, *args: Any, **options: Any) -> None:
        """Print the module, and then the trace."""
        self.mod.show(*args, **options)
        self.trace.show()

    def has_block(self, block_name: str, func_name: str | None = None) -> bool:
        func = self.func if func_name is None else self.mod[self._require_function(func_name)]
        return any(block.name_hint == block_name for block in walk(func, Block))

    def get(self, rand_var_or_sref: Handle | StmtSRef | PrimExpr) -> Any:
        """The `For` or the `Block` that a handle names at present, or the value of a sample."""
        if isinstance(rand_var_or_sref, StmtSRef):
            return rand_var_or_sref.stmt
        if not isinstance(rand_var_or_sref, Handle | PrimExpr):
            raise InvalidTypeError(f"get takes a handle, not {rand_var_or_sref!r}")
        if isinstance(rand_var_or_sref, PrimExpr):
            return self._sampled(rand_var_or_sref)
        node = node_of(rand_var_or_sref, self._tree_of(self._home_of(rand_var_or_sref)))
        return node.block if isinstance(node, BlockRealize) else node

    def get_sref(self, rand_var_or_stmt: Handle | For | Block) -> StmtSRef:
        is_node = isinstance(rand_var_or_stmt, For | Block)
        handle: Any = handle_of(rand_var_or_stmt) if is_node else rand_var_or_stmt  # type: ignore[arg-type]
        stmt, tree = self.get(handle), self._tree_of(self._home_of(handle))
        if not isinstance(stmt, For | Block):
            raise InvalidTypeError("get_sref takes a loop or a block")
        parent = next((s for s in tree.ancestors(stmt) if isinstance(s, For | Block)), None)
        return StmtSRef(stmt, None if parent is None else self.get_sref(parent))

    def remove_rv(self, rand_var: Handle | PrimExpr) -> None:
        """Forget a sample. A handle holds nothing that needs to be freed."""
        if isinstance(rand_var, Var):
            self._samples.pop(rand_var, None)

    def _home_of(self, value: Any) -> str:
        """The function that holds the first handle in `value`; or else the one being worked on."""
        handles = handles_in(value)[:1] if set(self._trees) != {self._name} else []
        for name, tree in sorted(self._trees.items(), key=lambda pair: pair[0] != self._name):
            if any(
                h.key in (tree.loops if isinstance(h, LoopRV) else tree.blocks) for h in handles
            ):
                return name
        return self._name

    def _tree_of(self, name: str) -> Tree:
        if not name:
            raise ScheduleError("the module has several functions", hint="pick one with work_on")
        if not isinstance(name, str) or name not in self._trees:
            self._trees[name] = Tree(self._mod[self._require_function(name)])
        return self._trees[name]

    def _new_sample(self, value: int | None) -> Var:
        var = Var(f"v{len(self._samples)}")
        self._samples[var] = value
        return var

    def _sampled(self, expr: PrimExpr) -> PrimExpr | int | None:
        known = {var: self._samples[var] for var in walk(expr, Var) if var in self._samples}
        if not known or None in known.values():
            return None if known else expr
        value = Analyzer().simplify(substitute(expr, {v: op.const(n) for v, n in known.items()}))
        return value if op.const_int(value) is None else op.const_int(value)

    get_block = primitive(queries.get_block)
    get_loops = primitive(queries.get_loops)
    get_child_blocks = primitive(queries.get_child_blocks)
    get_output_blocks = primitive(queries.get_output_blocks)
    get_producers = primitive(queries.get_producers)
    get_consumers = primitive(queries.get_consumers)

    sample_categorical = primitive(sampling.sample_categorical)
    sample_perfect_tile = primitive(sampling.sample_perfect_tile)
    sample_partitioned_tile = primitive(sampling.sample_partitioned_tile)
    sample_compute_location = primitive(sampling.sample_compute_location)

    split = primitive(loops.split)
    fuse = primitive(loops.fuse)
    reorder = primitive(loops.reorder)
    merge = primitive(loop_pieces.merge)
    loop_partition = primitive(loop_pieces.loop_partition)
    add_unit_loop = primitive(loops.add_unit_loop)

    parallel = primitive(loop_kinds.parallel)
    vectorize = primitive(loop_kinds.vectorize)
    unroll = primitive(loop_kinds.unroll)
    bind = primitive(loop_kinds.bind)
    annotate = primitive(annotating.annotate)
    unannotate = primitive(annotating.unannotate)
    prefetch = primitive(prefetch)
    prefetch_rows = primitive(prefetch_rows)
    skip_masked = primitive(skip_masked)

    compute_inline = primitive(inline.compute_inline)
    reverse_compute_inline = primitive(inline.reverse_compute_inline)
    reverse_compute_at = primitive(compute_at.reverse_compute_at)
    compute_at = primitive(compute_at.compute_at)

    transform_block_layout = primitive(reindex.transform_block_layout)
    reindex_cache_read = primitive(reindex.reindex_cache_read)
    reindex_cache_write = primitive(reindex.reindex_cache_write)
    reindex = primitive(reindex.reindex)
    widen_indices = primitive(loops.widen_indices)

    cache_read = primitive(cache.cache_read)
    cache_write = primitive(cache.cache_write)
    cache_inplace = primitive(cache.cache_inplace)

    decompose_reduction = primitive(reduction.decompose_reduction)
    rfactor = primitive(reduction.rfactor)

    blockize = primitive(blockize.blockize)
    tensorize = primitive(tensorize.tensorize)

    transform_layout = primitive(layout.transform_layout)
    set_axis_separator = primitive(layout.set_axis_separator)
    pad_einsum = primitive(padding.pad_einsum)
    decompose_padding = primitive(padding.decompose_padding)
    storage_align = primitive(storage.storage_align)
    set_scope = primitive(storage.set_scope)
    unsafe_set_dtype = primitive(storage.unsafe_set_dtype)
    rolling_buffer = primitive(storage.rolling_buffer)
