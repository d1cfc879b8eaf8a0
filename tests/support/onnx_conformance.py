"""Run the node tests that the onnx package generates, and write the table in docs/onnx.md.

    cd tests && python -m support.onnx_conformance [PATTERN] [--evaluate] [--target T] [--jobs N]

A case is passed, refused (by a TVMError, before anything ran), wrong, crashed or hung. Two more
outcomes are for cases that expect numbers which no specification gives, and are not passes:
support.onnx_mismatches checks that such a case is "undecidable", or that our answer is "closer".
The table is written only by a run of all cases through the compiler, for the CPU.
"""

import argparse
import functools
import multiprocessing
import multiprocessing.connection
import os
import pickle
import re
import sys
import time
import traceback
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
import platformdirs

import tensormill as tm
from support import onnx_mismatches
from tensormill import relax
from tensormill.base.errors import ExecutionError
from tensormill.frontend.onnx import OnnxSource
from tensormill.frontend.onnx.coverage import kind_of
from tensormill.frontend.onnx.graph import import_model
from tensormill.frontend.onnx.needs import NeedsInputs
from tensormill.frontend.onnx.node import CONVERTERS
from tensormill.runtime.tensor_spec import TensorSpec, put_together, taken_apart

DOCS = Path(__file__).parents[2] / "docs" / "onnx.md"
TABLE = re.compile(r"(?<=<!-- table -->\n).*(?=<!-- end of table -->)", re.DOTALL)
OUTCOMES = ("passed", "refused", "undecidable", "closer", "wrong", "crashed", "hung")


def collect():
    """Generating the cases takes ten seconds, so they are kept for each version of onnx."""
    root = os.environ.get("TENSORMILL_CACHE_DIR") or platformdirs.user_cache_dir("tensormill")
    path = Path(root, f"onnx-{onnx.__version__}-numpy-{np.__version__}-node-cases.pickle")
    if not path.exists():
        from onnx.backend.test.case import node

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            cases = {case.name: case for case in node.collect_testcases()}
        path.parent.mkdir(parents=True, exist_ok=True)
        (draft := path.with_suffix(f".{os.getpid()}")).write_bytes(pickle.dumps(cases))
        draft.replace(path)
    return pickle.loads(path.read_bytes())


def plain(value):
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return value if value is None else np.asarray(value)


def compiled_outputs(model, feeds, **options):
    return list(tm.compile_model(model, **options).run(feeds).values())


def evaluated_outputs(model, feeds):
    """By the reference evaluator, with the inputs that the importer asks for fixed."""
    shapes, constants = {}, {}
    while True:
        try:
            mod, inputs, outputs = import_model(OnnxSource(model), shapes, constants)
            break
        except NeedsInputs as error:
            for name, aspect in error.needs:
                if aspect == "value":
                    constants[name] = feeds[name]
                elif isinstance(feeds[name], np.ndarray):
                    shapes[name] = feeds[name].shape
                else:
                    shapes[name] = [None] * (feeds[name][0].ndim if feeds[name] else 1)
    arguments = [
        array
        for name, value in feeds.items()
        if name not in constants
        for array in taken_apart(inputs.get(name, TensorSpec(name, "", ())), value, lambda x, _: x)
    ]
    arrays = leaves(relax.evaluate(mod, *arguments))
    specs = (outputs.get(x.name, TensorSpec(x.name, "", ())) for x in model.graph.output)
    return [put_together(spec, arrays) for spec in specs]


def leaves(result):
    if isinstance(result, tuple):
        for field in result:
            yield from leaves(field)
    else:
        yield np.asarray(result)


def assert_expected(actual, expected, rtol=1e-3, atol=1e-7):
    """As ONNX's own runner compares."""
    assert type(actual) is type(expected), f"{type(actual)} in place of {type(expected)}"
    if isinstance(expected, list):
        assert len(actual) == len(expected), f"{len(actual)} items in place of {len(expected)}"
        for pair in zip(actual, expected):
            assert_expected(*pair, rtol, atol)
    elif expected is not None:
        given, wanted = (f"{x.dtype}{list(x.shape)}" for x in (actual, expected))
        assert given == wanted, f"{given} in place of {wanted}"
        if "float" not in expected.dtype.name:
            np.testing.assert_array_equal(actual, expected)
            return
        rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol
        np.testing.assert_allclose(actual.astype("f8"), expected.astype("f8"), rtol, atol)


def judge(case, run=compiled_outputs):
    """The outcome, and what is behind it."""
    outcome = "passed", ""
    for inputs, expected in case.data_sets:
        feeds = {info.name: plain(value) for info, value in zip(case.model.graph.input, inputs)}
        try:
            outputs = run(case.model, feeds)
        except ExecutionError as error:  # the input is valid
            return "wrong", str(error)
        except tm.TVMError as error:
            return "refused", str(error)
        except Exception:
            return "crashed", traceback.format_exc(-3)
        expected = plain(list(expected))
        if onnx_mismatches.is_one_draw(case.model):  # even if the draws happen to agree
            if not onnx_mismatches.is_possible_draw(outputs, expected):
                return "wrong", "the draw has another type or shape, or is not all 0 and 1"
            if not onnx_mismatches.has_right_odds(case.model, feeds, run):
                return "wrong", "many draws do not have the given probabilities"
            return "undecidable", "the test expects one particular draw; ours have the right odds"
        try:
            assert_expected(outputs, expected, case.rtol, case.atol)
        except AssertionError as error:
            if not onnx_mismatches.is_closer(case, feeds, outputs, expected):
                return "wrong", str(error)
            outcome = "closer", "our answer is closer to the exact one than the test's is"
    return outcome


def serve(connection, run):
    cases = collect()
    warnings.simplefilter("ignore")
    while True:
        connection.send(judge(cases[connection.recv()], run))


def judge_all(names, run, jobs, seconds):
    """Yield each name with its outcome. A worker that dies or hangs is replaced."""
    context, pending = multiprocessing.get_context("spawn"), list(reversed(names))
    idle, busy = [], {}
    try:
        while pending or busy:
            while pending and len(busy) < jobs:
                if not idle:
                    ours, theirs = context.Pipe()
                    idle.append((ours, context.Process(target=serve, args=(theirs, run))))
                    idle[-1][1].start()
                    theirs.close()
                connection, process = idle.pop()
                connection.send(name := pending.pop())
                busy[connection] = name, process, time.monotonic() + seconds
            ready = multiprocessing.connection.wait(list(busy), timeout=1)
            for connection in [x for x in busy if x in ready or busy[x][2] < time.monotonic()]:
                name, process, _ = busy.pop(connection)
                try:
                    if connection not in ready:
                        raise TimeoutError
                    outcome = connection.recv()
                    idle.append((connection, process))
                except (EOFError, OSError):
                    process.kill()
                    process.join()
                    how = "crashed" if connection in ready else "hung"
                    outcome = how, f"the worker ended with status {process.exitcode}"
                yield name, *outcome
    finally:
        for _, process, *_ in (*idle, *busy.values()):
            process.kill()


def operator_of(name, cases):
    """An expanded case counts for the operator whose body it spells out."""
    case = cases.get(re.sub(r"_expanded(_ver\d+)?$", "", name), cases[name])
    return kind_of(case.model.graph.node[-1])


def table(cases, results):
    groups = defaultdict(list)
    for name, result in results.items():
        groups[operator_of(name, cases)].append(result)
    counts = Counter(outcome for outcome, _ in results.values())
    summary = ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in OUTCOMES)
    share = counts["passed"] / len(results)
    lines = [
        f"Of the {len(results):,} node tests of onnx {onnx.__version__}, {share:.1%} pass:",
        f"{summary}.",
        "",
        "| operator | tests passed | why not the rest |",
        "|---|---|---|",
    ]
    for kind in sorted({*groups, *CONVERTERS}, key=lambda kind: ("." in kind, kind.lower())):
        outcomes = groups[kind]
        passed = sum(outcome == "passed" for outcome, _ in outcomes)
        reasons = sorted({reason_of(*result) for result in outcomes if result[0] != "passed"})
        score = f"{passed} of {len(outcomes)}" if outcomes else "ONNX has none"
        lines.append(f"| {kind} | {score} | {'; '.join(reasons)} |")
    return "\n".join(lines) + "\n"


def reason_of(outcome, detail):
    if outcome not in ("refused", "undecidable", "closer"):
        return outcome
    return "not supported" if "uses operators" in detail else detail.splitlines()[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", help="run the cases whose names match this")
    parser.add_argument("--evaluate", action="store_true", help="use the reference evaluator")
    parser.add_argument("--target", help="compile for this target, such as opencl")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=120, help="the limit for one case")
    options, cases = parser.parse_args(), collect()
    names = [name for name in cases if re.search(options.pattern or "", name)]
    compiled = functools.partial(compiled_outputs, target=options.target or "llvm")
    run, results = evaluated_outputs if options.evaluate else compiled, {}
    for name, outcome, detail in judge_all(names, run, options.jobs, options.seconds):
        results[name] = outcome, detail
        if outcome != "passed":
            print(f"{outcome:12}{name}: {' '.join(detail.split())[:400]}", flush=True)
    counts = Counter(outcome for outcome, _ in results.values())
    print(", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES))
    if not (options.pattern or options.evaluate or options.target):
        DOCS.write_text(TABLE.sub(lambda _: table(cases, results), DOCS.read_text()))
    sys.exit(any(counts[outcome] for outcome in ("wrong", "crashed", "hung")))


if __name__ == "__main__":
    main()
