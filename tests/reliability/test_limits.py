import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.onnx_graphs import Graph

import tensormill as tm
from tensormill.base import limits

ROOT = Path(__file__).parents[2]
IN_SCRIPT, IN_PYTHON = r"<str>:\d+ \|", r"oversized\.py:\d+ \|"
PLACES = {
    "ConstantOfShape": (limits.ELEMENTS, "ConstantOfShape node"),
    "Expand": (limits.ELEMENTS, "Expand node"),
    "Range": (limits.ELEMENTS, "Range node"),
    "Tile": (limits.ELEMENTS, "Tile node"),
    "declared": (limits.ELEMENTS, "input 'x1'"),
    "doubling constant": (limits.ELEMENTS, "Concat node"),
    "rank": (limits.RANK, "Reshape node"),
    "sparse": (limits.SPARSE_ELEMENTS, "tensor 's'"),
    "doubling functions": (limits.NODES, r"F\d+ node"),
    "deep functions": (limits.SCOPES, r"F\d+ node"),
    "deep branches": (limits.SCOPES, IN_PYTHON),
    "too long a formula": (limits.EXPRESSIONS, IN_PYTHON),
    "doubling text": (limits.PRINTED, ""),
    "wide dtype": (limits.LANES, IN_SCRIPT),
    "deep loops": (limits.LOOPS, IN_SCRIPT),
    "bindings": (limits.STATEMENTS, IN_SCRIPT),
    "nested tuples": (limits.TUPLES, IN_PYTHON),
    "doubling tuples": (limits.NODES, IN_PYTHON),
}
PAST_MEMORY = ["ConstantOfShape, past memory", "Range, past memory"]
WITHIN = [
    "rank 32", "99 functions", "growing loops", "squared sizes", "mirrored slices", "long formula",
    "doubling index", "wide loop", "unrolled", "unbound calls", "transposes", "padded constant",
]  # fmt: skip


@pytest.fixture(scope="module")
def outcomes():
    if sys.platform != "linux":
        pytest.skip("only Linux holds a process to a cap on its memory")
    command = [sys.executable, "-m", "support.oversized"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")])}
    return json.loads(subprocess.check_output(command, env=environment))


def test_past_a_limit_the_refusal_names_it_and_the_place(outcomes):
    unclear = {
        name: outcomes[name]
        for name, (limit, place) in PLACES.items()
        if not re.match(rf"(?s)refused: .*{limit.what} is {limit.most:,}.*{place}", outcomes[name])
    }
    assert unclear == {}


def test_a_huge_constant_is_left_to_the_run_which_finds_no_memory(outcomes):
    found = {name: outcomes[name][:22] for name in PAST_MEMORY}
    assert found == dict.fromkeys(PAST_MEMORY, "refused: out of memory")


def test_what_is_large_or_deep_within_the_limits_is_right(outcomes):
    assert {name: outcomes[name] for name in WITHIN} == dict.fromkeys(WITHIN, "right")
    assert outcomes.keys() == {*PLACES, *PAST_MEMORY, *WITHIN}


def test_the_docs_state_each_limit():
    def number(text):
        power = text[1:].translate(str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789"))
        return 2 ** int(power) if power != text[1:] else int(text.replace(",", ""))

    section = (ROOT / "docs/limits.md").read_text().split("## Size and depth")[1].split("\n## ")[0]
    rows = re.findall(r"(?m)^\| (.+?) \| (\d\S*) \|", section)
    defined = [each for each in vars(limits).values() if isinstance(each, limits.Limit)]
    assert [(what, number(most)) for what, most in rows] == [(x.what, x.most) for x in defined]


@pytest.mark.parametrize("shape", [[2**32, 2**32], [2**62 + 1, 4], [2**25, 2**25], [0, 2**62]])
def test_a_tensor_that_is_fused_away_is_held_to_the_limit_too(shape):
    g = Graph()
    ones = g.Expand(g.input("x", [1]), g.input("shape", [2], "int64"))
    model, x = tm.compile_model(g.model(g.ReduceSum(ones))), np.float32([1])
    with pytest.raises(tm.TVMError, match="too large"):
        model.run({"x": x, "shape": shape})
    assert [y.item() for y in model.run({"x": x, "shape": [2, 3]}).values()] == [6]


def test_padding_whose_sum_overflows_is_refused():
    g = Graph()
    model = tm.compile_model(g.model(g.Pad(g.input("x", [3]), g.input("pads", [2], "int64"))))
    with pytest.raises(tm.TVMError, match="too large"):
        model.run({"x": [1, 2, 3], "pads": [2**63 - 1] * 2})


def test_a_range_whose_bounds_differ_by_more_than_an_integer_holds():
    bounds, g, h = np.int64([-(2**62) - 5, 2**62 + 5, 2**62]), Graph(), Graph()
    [result] = tm.compile_model(g.model(g.Range(*bounds))).run({}).values()
    assert result.tolist() == list(range(*bounds.tolist()))
    model = tm.compile_model(h.model(h.Range(*(h.input(name, [], "int64") for name in "abc"))))
    with pytest.raises(tm.TVMError, match="must differ by less"):
        model.run(dict(zip("abc", bounds)))
