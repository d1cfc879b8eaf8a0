"""Nodes are immutable, and rewriting keeps what it does not change."""

import sys

import pytest

from tensormill import IRModule, TVMError, tir
from tensormill.ir import GlobalVar, Span, rewrite, rule, substitute, walk
from tensormill.tir import Var
from tensormill.tir.stmt import NO_OP

x, y = Var("x"), Var("y")


def test_a_node_cannot_be_changed():
    total = x + y
    with pytest.raises(AttributeError, match="immutable"):
        total.a = y
    with pytest.raises(AttributeError, match="immutable"):
        del total.a
    assert not hasattr(total, "__dict__")


def test_a_node_does_not_follow_the_containers_that_made_it():
    params, attrs = [x], {"key": 1}
    func = tir.PrimFunc(params, NO_OP, attrs=attrs)
    params.append(y)
    attrs["key"] = 2
    assert len(func.params) == 1
    assert func.attrs["key"] == 1
    with pytest.raises(TypeError):
        func.attrs["key"] = 3


def test_replace_keeps_the_other_fields_and_checks_the_new_ones():
    total = tir.Add(x, x, span=Span("model.py", 3))
    changed = total.replace(b=y)
    assert changed.a is x and changed.b is y and total.b is x
    assert changed.span == total.span
    with pytest.raises(TVMError, match=r"(?s)one dtype.*model\.py:3"):
        total.replace(b=Var("f", "float32"))


def test_rewrite_visits_a_shared_node_once_and_keeps_it_shared():
    visited = []

    @rule
    def multiply_instead(total: tir.Add):
        visited.append(total)
        return tir.Mul(total.a, total.b)

    expr = x
    for _ in range(60):  # as a tree it would have 2^60 leaves
        expr = tir.Add(expr, expr)
    result = rewrite(expr, [multiply_instead])
    assert len(visited) == len(list(walk(result, tir.Mul))) == 60
    assert result.a is result.b


def test_rewrite_returns_untouched_parts_as_they_are():
    left = x * 2
    total = tir.Add(left, y, span=Span("here"))
    assert substitute(total, {Var("x"): y}) is total
    changed = substitute(total, {y: x})
    assert changed.a is left and changed.b is x
    assert changed.span == total.span


def test_substitutions_happen_at_the_same_time():
    swapped = substitute(x - y, {x: y, y: x})
    assert swapped.a is y and swapped.b is x


def test_substitute_reaches_into_mappings_and_keeps_the_id_of_a_block():
    block = tir.Block((), (), (), "b", NO_OP, annotations={"size": x, "note": "x"})
    changed = substitute(block, {x: y})
    assert changed.annotations["size"] is y
    assert (changed.annotations["note"], changed.uid) == ("x", block.uid)


def test_walk_goes_parents_first_and_does_not_recurse():
    assert [type(each) for each in walk(x * y + 1, tir.PrimExpr)] == [
        tir.Add, tir.Mul, Var, Var, tir.IntImm,
    ]  # fmt: skip
    deep = NO_OP
    for _ in range(sys.getrecursionlimit() + 1):
        deep = tir.IfThenElse(x < y, deep)
    assert len(list(walk(deep, tir.IfThenElse))) == sys.getrecursionlimit() + 1


def test_a_module_finds_functions_by_name_and_suggests_a_near_one():
    func = tir.PrimFunc((), NO_OP)
    mod = IRModule({"softmax": func})
    copy = mod.clone()
    del copy["softmax"]
    assert mod[GlobalVar("softmax")] is func and "softmax" not in copy
    with pytest.raises(TVMError, match="did you mean 'softmax'"):
        mod["softmx"]
