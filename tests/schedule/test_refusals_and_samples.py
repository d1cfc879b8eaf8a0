import json
import math

import pytest
from support.schedule_examples import Example, chain, matmul_relu

from fuzz.schedules import written
from tensormill import IRModule, TVMError, te, tir
from tensormill.ir import assert_structural_equal
from tensormill.schedule import Schedule, ScheduleError, Trace
from tensormill.script import from_source
from tensormill.tir import op

TWO_STAGES = """
@T.prim_func
def main(A: T.Buffer((8,), "int32"), C: T.Buffer((8,), "int32")):
    B = T.alloc_buffer((8,), "int32")
    for i in range(8):
        with T.block("B"):
            v = T.axis.spatial(8, i)
            B[v] = {value}
    {between}
    for i in range(8):
        with T.block("C"):
            v = T.axis.spatial(8, i)
            C[v] = B[v] + 1
"""


def two_stages(value="A[v]", between="T.evaluate(0)"):
    return Example(from_source(TWO_STAGES.format(value=value, between=between)))


@pytest.mark.parametrize(
    "hazard",
    [
        {"value": 'T.call_extern("int32", "next_number")'},
        {"between": 'T.evaluate(T.call_extern("int32", "change", B.data))'},
        {"between": 'T.evaluate(T.call_extern("int32", "change", T.address_of(B[2])))'},
        {"between": 'V = T.decl_buffer((8,), "int32", data=B.data); V[0] = 1'},
        {"between": "while B[0] < 5: B[0] = B[0] + 1"},
        {"between": "if A[0] > 0: T.ret(0)"},
    ],
    ids=["effect", "address", "element", "alias", "while", "return"],
)
def test_no_block_moves_past_what_its_accesses_do_not_show(hazard):
    sch = two_stages(**hazard)
    for step in (
        lambda: sch.compute_inline("B"),
        lambda: sch.compute_at("B", sch.loops("C")[0]),
        lambda: sch.reverse_compute_inline("C"),
    ):
        with sch.refuses("cannot"):
            step()


def test_an_address_that_escapes_elsewhere_does_not_stop_a_parallel_loop():
    sch = two_stages(between='T.evaluate(T.call_extern("int32", "change", B.data))')
    (loop,) = sch.loops("B")
    sch.parallel(loop)
    assert sch.get(loop).kind is tir.ForKind.PARALLEL


def test_steps_conditions_and_aliases_are_refused():
    m, n = op.const(5), op.const(3)
    sch = Example(written.every_other_row(m, n))
    with sch.refuses("it has a step"):
        sch.split(sch.loops("B")[0], [None, 2])
    sch = Example(written.through_an_alias(m, n))
    with sch.refuses("alias"):
        sch.parallel(sch.loops("step")[0])
    sch = Example(written.some_rows(m, n))
    with sch.refuses("cannot tell"):
        sch.reverse_compute_at("C", sch.loops("B")[0])


def test_a_refusal_shows_the_source_line_or_else_the_printed_loop():
    sch = two_stages()
    with sch.refuses(r"\| for i in range\(8\):\n +\| +\^"):
        sch.split(sch.loops("B")[0], [2, 2])
    sch = matmul_relu()
    _, inner = sch.split(sch.loops("C")[2], [None, 2])
    with pytest.raises(ScheduleError) as caught:
        sch.vectorize(inner)
    lines = str(caught.value).splitlines()
    row = next(at for at, line in enumerate(lines) if "^" in line)
    assert lines[row - 1][lines[row].index("^") :].startswith("k_1 in T.grid")


def sampled(seed):
    sch = Schedule(matmul_relu(12, 6, 8).func, seed=seed)
    i, j, _ = sch.get_loops("C")
    factors = sch.sample_perfect_tile(i, n=3, max_innermost_factor=3)
    sch.split(i, factors=factors)
    width = sch.sample_categorical(candidates=[1, 2, 3], probs=[0.5, 0, 0.5])
    sch.split(j, factors=[None, width * 2])
    sch.enter_postproc()
    sch.annotate("C", "width", width)
    return sch, [sch.get(factor) for factor in factors], sch.get(width)


def test_samples_follow_the_seed_and_their_limits():
    draws = [sampled(seed)[1:] for seed in range(12)]
    assert all(math.prod(f) == 12 and f[-1] <= 3 and width != 2 for f, width in draws)
    assert len({tuple(factors) for factors, _ in draws}) > 3
    assert sampled(5)[1:] == draws[5]


def test_a_trace_replays_with_another_decision():
    sch, _, _ = sampled(0)
    inst = next(i for i in sch.trace.insts if i.kind.name == "SamplePerfectTile")
    trace = sch.trace.with_decision(inst, [2, 3, 2], remove_postproc=True)
    again = matmul_relu(12, 6, 8)
    Trace.apply_json_to_schedule(json.loads(json.dumps(trace.as_json())), again)
    assert again.extents("C")[:3] == [2, 3, 2]
    assert not again.get(again.get_block("C")).annotations
    again.check()


def test_an_open_extent_is_tiled_and_its_index_map_replays_on_another_function():
    sch, again = (chain(te.var("m"), te.var("n")) for _ in range(2))
    n = sch.func.shape_vars[1]
    sch.transform_block_layout("B", lambda i, j: i * n + j)
    (loop,) = sch.loops("B")
    sch.split(loop, sch.sample_perfect_tile(loop, 2, decision=[-1, 4]))
    exec(str(sch.trace), {"sch": again, "tir": tir})
    assert_structural_equal(again.func, sch.func)


@pytest.mark.parametrize("text", ['[[["Copy", [], {}, null]], []]', "[1]", '[[["Split"]], []]'])
def test_json_that_is_no_trace_is_refused(text):
    with pytest.raises(TVMError, match="not"):
        Trace.apply_json_to_schedule(json.loads(text), chain())


def test_a_copy_goes_its_own_way():
    sch = chain(6, 7)
    i, _ = sch.loops("B")
    other = sch.copy()
    other.split(i, [2, 3])
    assert (sch.extents("B"), other.extents("B")) == ([6, 7], [2, 3, 7])


def test_a_handle_knows_which_function_of_a_module_it_is_in():
    sch = Schedule(IRModule({"f": chain(2, 3).func, "g": chain(4, 5).func}), debug_mask="all")
    with pytest.raises(ScheduleError, match="work_on"):
        sch.get_block("B")
    in_g = sch.get_block("B", func_name="g")
    sch.work_on("f")
    sch.compute_inline(in_g)
    assert sch.has_block("B") and not sch.has_block("B", "g")
    (output,) = sch.get_output_blocks("root")
    assert sch.get_sref(output).parent.stmt is sch.get(sch.get_loops("C")[1])
