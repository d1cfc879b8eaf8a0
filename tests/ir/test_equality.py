"""Structural equality, the digest and the flat table agree on what makes two trees the same."""

import math
import os
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from support.loop_ir import loop, store

from tensormill import IRModule, TVMError, tir
from tensormill.ir import Span, assert_structural_equal, digest, structural_equal, substitute
from tensormill.ir.serial import from_table, to_table
from tensormill.tir import ForKind, Var
from tensormill.tir.stmt import make_prim_func, root_block


def kernel(name="a", addend=0.0, kind=ForKind.SERIAL, swap=False, dtype="float32", attrs=()):
    n = tir.SizeVar(f"{name}_size")
    a = tir.decl_buffer([n, n], dtype, name)

    def element(i, j):
        return store(a, (i, j), tir.exp(a[(j, i) if swap else (i, j)]) + addend)

    body = loop(n, lambda i: loop(n, lambda j: element(i, j), kind))
    return make_prim_func([a], root_block(body)).replace(attrs=dict(attrs), span=Span(name))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ({"name": "a"}, {"name": "b"}),
        ({"addend": math.nan}, {"addend": float("nan")}),
        ({"addend": 0.1}, {"addend": 0.1 + 1e-12}),
        ({"attrs": {"p": 1, "q": 2}}, {"attrs": {"q": 2, "p": 1}}),
    ],
)
def test_names_spans_and_spelling_do_not_count(left, right):
    assert structural_equal(kernel(**left), kernel(**right))
    assert digest(kernel(**left)) == digest(kernel(**right))


@pytest.mark.parametrize(
    "change",
    [
        {"addend": -0.0},
        {"addend": math.nan},
        {"kind": ForKind.PARALLEL},
        {"swap": True},
        {"dtype": "float64"},
        {"attrs": {"p": 1.0}},
        {"attrs": {"p": "1"}},
        {"attrs": {"q": 1}},
    ],
)
def test_any_change_of_meaning_counts(change):
    plain, changed = kernel(attrs={"p": 1}), kernel(**{"attrs": {"p": 1}, **change})
    assert not structural_equal(plain, changed)
    assert not structural_equal(changed, plain)
    assert digest(plain) != digest(changed)


def test_free_variables_pair_only_on_request_and_one_to_one():
    x, y = Var("x"), Var("x")
    assert not structural_equal(x + 1, y + 1)
    assert structural_equal(x + 1, y + 1, map_free_vars=True)
    assert not structural_equal(x + x, x + y, map_free_vars=True)
    assert not structural_equal(x + y, x + x, map_free_vars=True)
    assert digest(x + x) != digest(x + y)


def test_sharing_does_not_count():
    x = Var("x")
    shared = x + 1
    assert structural_equal(shared * shared, (x + 1) * (x + 1))
    assert digest(shared * shared) == digest((x + 1) * (x + 1))


def test_modules_compare_by_function_name_in_any_order():
    first, second = kernel(), kernel(swap=True)
    mod, same = IRModule({"f": first, "g": second}), IRModule({"g": second, "f": first})
    crossed = IRModule({"f": second, "g": first})
    assert structural_equal(mod, same) and digest(mod) == digest(same)
    assert not structural_equal(mod, crossed) and digest(mod) != digest(crossed)


def test_the_assertion_names_the_path_to_the_difference():
    with pytest.raises(TVMError, match=r"block\.body\.body\.kind"):
        assert_structural_equal(kernel(), kernel(kind=ForKind.PARALLEL))


def test_the_digest_is_the_same_in_another_process():
    func = kernel(attrs={"p": "text", "q": 2.5})
    program = (
        "import pickle, sys; from tensormill import ir, tir; "
        "print(ir.digest(ir.serial.from_table(pickle.load(sys.stdin.buffer))))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program],
        input=pickle.dumps(to_table(func)),
        env={**os.environ, "PYTHONHASHSEED": "7"},
    )
    assert output.decode().strip() == digest(func)


def test_long_and_deep_trees_survive_the_flat_table():
    a = tir.decl_buffer([5000], "int32")
    deep = a[0]
    for step in range(1, 2000):
        deep = deep + step
    wide = make_prim_func([a], tir.SeqStmt([store(a, at, at) for at in range(5000)]))
    for func in (wide, wide.with_body(store(a, 0, deep))):
        copy = from_table(pickle.loads(pickle.dumps(to_table(func))))
        assert structural_equal(copy, func) and digest(copy) == digest(func)
    assert not structural_equal(substitute(wide, {wide.body.seq[-1]: store(a, 0, 0)}), wide)


def test_constants_are_compared_by_their_bits_without_a_copy():
    weights = np.zeros((1024, 1024), "float32")
    twin, other = weights.T.copy().T, weights.copy()
    other[-1, -1] = -0.0
    tracemalloc.start()
    answers = [structural_equal([weights], [each]) for each in (weights[:], twin, other)]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert answers == [True, True, False] and peak < weights.nbytes / 4
    assert not structural_equal(weights, weights.view("int32"))
