import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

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
