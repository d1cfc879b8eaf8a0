"""Random Relax modules, through every pipeline and through passes in random orders.

PYTHONPATH=tests python -m support.random_relax 0 500           # every check, on these seeds
PYTHONPATH=tests python -m support.random_relax 0 500 passes    # only some of the checks
"""

import random
import sys
import traceback
from contextlib import contextmanager

import tensormill as tm
from support.random_modules import RandomModule
from tensormill import relax
from tensormill.ir import assert_structural_equal
from tensormill.relax import transform
from tensormill.relax.analysis import require_well_formed
from tensormill.relax.dpl import is_op, wildcard


@tm.register_global_func("relax.ext.random_relax", override=True)
def _generate(regions, options, constant_names):
    def function_of(region):
        def run(*args):
            count = len(region.params)
            results = relax.evaluate(region, *args[:count])
            for out, result in zip(args[count:], results if type(results) is tuple else [results]):
                out.copyfrom(result)

        return run

    return [{region.attrs["global_symbol"]: function_of(region) for region in regions}]


def _by_pattern():
    tail = is_op("relax.tanh") | is_op("relax.nn.relu") | is_op("relax.cos")
    patterns = {
        "pair": tail(wildcard()) * wildcard(),
        "add": wildcard() + wildcard(),
        "one": tail(wildcard()),
    }
    patterns["reshape"] = is_op("relax.reshape")(wildcard(), wildcard())

    def can_be_allocated(context):
        return all(var.struct_info.shape is not None for var in context.matched_bindings)

    entries = [(f"random_relax.{name}", x, {}, can_be_allocated) for name, x in patterns.items()]
    return transform.FuseOpsByPattern(entries)


def _offload():
    passes = [transform.InlineUnclaimedGroups(), _by_pattern()]
    passes += [transform.MergeCompositeFunctions(), transform.RunCodegen()]
    return tm.transform.Sequential(passes, name="offload")


PASSES = [
    *(
        getattr(transform, name)
        for name in """AnnotateTIROpPattern CanonicalizeBindings ConvertToDataflow
        DeadCodeElimination EliminateCommonSubexpr ExpandTupleArguments FoldConstant FuseOps FuseTIR
        InlinePrivateFunctions InlineUnclaimedGroups LambdaLift LegalizeOps Normalize
        RemoveUnusedOutputs RemoveUnusedParameters RewriteDataflowReshape ToNonDataflow
        TopologicalSort""".split()  # noqa: SIM905
    ),
    lambda: transform.TopologicalSort("breadth-first", "from-outputs"),
    lambda: relax.get_pipeline("zero"),
    _by_pattern,
    _offload,
]


def random_passes(seed):
    return [make() for make in random.Random(seed).choices(PASSES, k=6)]


def stages(graph, seed):
    """(name, module) for the graph itself, after each pipeline, and along a random one."""
    yield "as built", graph.mod
    for pipeline in (transform.LegalizeOps(), *map(relax.get_pipeline, ["zero", "default_build"])):
        yield pipeline.info.name, pipeline(graph.mod)
    mod, names = graph.mod, []
    for each in random_passes(seed):
        names.append(each.info.name)
        with _noting(", ".join(names)):
            require_well_formed(mod := each(mod))
    yield ", ".join(names), mod


@contextmanager
def _noting(stage):
    try:
        yield
    except Exception as error:
        error.add_note(f"stage: {stage}")
        raise


def check_passes(seed):
    graph = RandomModule(seed)
    for name, mod in stages(graph, seed):
        with _noting(name):
            graph.check_evaluated(mod)


def check_parameters(seed):
    """The passes that change what `main` takes, after random ones."""
    graph = RandomModule(seed)
    *_, (name, mod) = stages(graph, seed)
    main = mod["main"]

    def evaluated(each, *args, name="main"):
        require_well_formed(new := each(mod))
        return relax.evaluate(new[name], *args, module=new)

    def bound(*args):
        at = seed % len(args)
        each = transform.BindParams("main", {main.params[at]: args[at]})
        return evaluated(each, *args[:at], *args[at + 1 :])

    def sized(*args):
        return evaluated(transform.BindSymbolicVars({"n": len(args[3])}, "main"), *args)

    def bundled(*args):
        return evaluated(transform.BundleModelParams(), *args[:inputs], args[inputs:])

    def lifted(*args):
        lift = transform.LiftTransformParams()
        weights = evaluated(lift, args[inputs:], name="main_transform_params")
        return evaluated(lift, *args[:inputs], *weights)

    inputs = main.attrs["num_input"]
    for run in (bound, sized, bundled, lifted):
        with _noting(f"{name}, {run.__name__}"):
            graph.check(run)


def check_script(seed):
    for name, mod in stages(RandomModule(seed), seed):
        mod = tm.IRModule(mod.functions)  # a generator's modules have no text
        with _noting(name):
            assert_structural_equal(tm.script.from_source(mod.script(show_meta=True)), mod)


def check_build(seed, kind="llvm"):
    """The graph as it is, and one of the later stages."""
    graph = RandomModule(seed)
    first, *later = stages(graph, seed)
    for name, mod in (first, later[seed % len(later)]):
        with _noting(name):
            graph.check_built(mod, kind)


CHECKS = {
    "passes": check_passes,
    "parameters": check_parameters,
    "script": check_script,
    "build": check_build,
}


def campaign(first, last, names):
    failed = []
    for seed in range(first, last):
        for name in names:
            try:
                CHECKS[name](seed)
            except Exception as error:
                print(f"FAILED {name}, seed {seed}", flush=True)
                traceback.print_exception(error, limit=-3, file=sys.stdout)
                failed.append((name, seed))
    return failed


if __name__ == "__main__":
    failures = campaign(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:] or CHECKS)
    sys.exit(f"failed: {failures}" if failures else 0)
