"""A report says what the build did."""

import itertools
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.explained import HOSTILE, contents, hostile_model, pasted, two_layers
from support.looping_model import WRONG_INDEX, looping_feeds, looping_model
from support.onnx_graphs import Graph

import tensormill as tm
from tensormill import relax, tir
from tensormill.base.errors import ExecutionError, InvalidTypeError, InvalidValueError
from tensormill.cli.demo_network import demo_network
from tensormill.codegen import llvm
from tensormill.explain.passes import changes
from tensormill.ir import assert_structural_equal
from tensormill.ir.transform import PassContext
from tensormill.schedule.database import MemoryDatabase, TuningRecord, Workload
from tensormill.script import from_source
from tensormill.target import Target


@pytest.fixture(scope="module")
def report():
    return tm.explain_model(two_layers(), threads=1, sizes={"batch": 3}, seconds=0)


def require_pasted_schedules(report, folder):
    assert any(kernel.steps for kernel in report.kernels)
    for kernel in report.kernels:
        made, shown = pasted(kernel, folder)
        assert_structural_equal(made.replace(attrs=shown.attrs), shown)


def test_the_kernels_and_their_code_are_those_of_an_ordinary_build(report):
    model = tm.compile_model(two_layers())
    assert [name for name, _ in report.calls] == model.kernels
    for kernel in report.kernels:
        assert llvm.object_code(kernel.code["LLVM IR"], Target("llvm")) in model.code.objects
        assert kernel.names[0] in kernel.code["Assembly"]


def test_a_pasted_schedule_gives_the_scheduled_kernel(report, tmp_path):
    require_pasted_schedules(report, tmp_path)


def test_a_kernel_lists_the_nodes_of_the_model_and_its_work(report):
    data, _ = contents(report)
    first = data["calls"][0]
    assert first["origins"] == ["MatMul node 'first'", "Relu node 'act'"]
    assert first["operations"] >= 2 * 3 * 8 * 16
    names = [graph["name"] for graph in data["graphs"]]
    assert names == ["Imported", "Before fusion", "After fusion"]
    drawn = [node for node in data["graphs"][-1]["nodes"] if node["kind"] == "kernel"]
    assert [node["call"] for node in drawn] == list(range(len(report.calls)))
    assert drawn[0]["result"] == "float32[batch, 16]"


def test_the_memory_plan_is_drawn_for_the_inputs_and_nothing_in_it_collides(report):
    memory = contents(report)[0]["memory"]
    assert memory["sizes"] == ["batch = 3"]
    assert 3 * 16 * 4 in [tensor["bytes"] for tensor in memory["tensors"]]
    assert max(x["offset"] + x["bytes"] for x in memory["tensors"]) <= memory["bytes"]
    for a, b in itertools.permutations(memory["tensors"], 2):
        if a["first"] <= b["first"] <= a["last"]:
            assert (
                a["offset"] + a["bytes"] <= b["offset"] or b["offset"] + b["bytes"] <= a["offset"]
            )


@pytest.mark.slow
def test_the_passes_show_the_module_that_each_returned():
    seen = []

    class Watcher:
        def run_after_pass(self, mod, info):
            seen.append((info.name, mod))

    with PassContext(disabled_pass=["PackWeights"], instruments=[Watcher()]):
        data, texts = contents(tm.explain_model(two_layers(), seconds=None))
    assert "PackWeights" not in [each["name"] for each in data["passes"]]
    shown, later = {}, iter(seen)
    for at, each in enumerate(data["passes"]):
        shown |= {edit["name"]: texts[edit["text"]] for edit in each["edits"]}
        if at:
            mod = next(mod for name, mod in later if name == each["name"])
            scripts = {name: mod[name].script(name=name, show_derived=False) for name in mod}
            assert {name: text for name, text in shown.items() if text} == scripts


@given(*[st.lists(st.sampled_from(["a", "b", "c = d", "e"]), max_size=8)] * 2)
def test_a_diff_leads_from_the_old_text_to_the_new(old, new):
    patched = list(old)
    for start, end, new_start, new_end in reversed(changes("\n".join(old), "\n".join(new))):
        patched[start:end] = new[new_start:new_end]
    assert patched == new


def test_a_diff_leaves_out_renumbering_but_not_a_dtype():
    assert changes("lv1 = f(x)\nlv2 = g(lv1)", "lv1 = e(x)\nlv2 = f(x)\nlv3 = g(lv2)") == [
        (0, 0, 0, 1)
    ]
    assert changes("a\nb: float32", "c\nb: float16") == [(0, 2, 0, 2)]


def test_a_diff_finds_its_way_among_equal_layers():
    layer = ["lv = matmul(lv)", "lv = add(lv)", "lv = relu(lv)"]
    found = changes("\n".join(layer * 100), "\n".join([*layer, "lv = exp(lv)"] * 100))
    assert [(end - start, stop - first) for start, end, first, stop in found] == [(0, 1)] * 100


def test_names_stay_text():
    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)

    report, tags = tm.explain_model(hostile_model(), seconds=None), []
    Reader().feed(report.html())
    assert tags.count("script") == 3
    assert "img" not in tags
    assert not {"\x1b", "\x00", "\u202e"} & set(report.html())
    origins = contents(report)[0]["calls"][0]["origins"]
    assert origins == [f"Relu node {name!r}" for name in HOSTILE]
    tags.clear()
    Reader().feed(report._repr_html_())
    assert tags == ["iframe"]


def relax_module(*extra_params):
    x, builder = relax.Var("x", relax.TensorStructInfo([4], "float32")), relax.BlockBuilder()
    with builder.function("main", [x, *extra_params]):
        builder.emit_func_output(builder.emit(relax.op.exp(x), name_hint="grown"))
    return builder.get()


def test_a_relax_module_is_explained_by_its_variables():
    report = tm.explain_model(relax_module(), threads=1, seconds=0)
    ((kernel, (origin,)),) = report.calls
    assert (kernel, origin.partition(":")[0]) == ("exp", "exp node 'grown' at test_report.py")
    assert report.profile.kernels[0].calls == 1


def test_a_module_that_takes_more_than_tensors_is_not_timed():
    report = tm.explain_model(relax_module(relax.Var("s", relax.ShapeStructInfo(ndim=1))))
    assert report.profile is None
    assert "LLVM IR" in report.kernels[0].code


def test_a_tuned_kernel_shows_the_steps_of_its_record(tmp_path):
    plain = tm.explain_model(relax_module(), seconds=None).kernels[0]
    sch = tir.Schedule(func := from_source(plain.before))
    (block,) = sch.get_child_blocks(sch.get_block("root"))
    sch.split(sch.get_loops(block)[0], [2, 2])
    database = MemoryDatabase()
    database.commit_tuning_record(TuningRecord(sch.trace, Workload(func), [1e-6], "llvm"))
    report = tm.explain_model(relax_module(), seconds=None, tuning=database)
    assert report.kernels[0].author == "Scheduled by a tuning record."
    assert "[2, 2]" in report.kernels[0].steps
    require_pasted_schedules(report, tmp_path)


def test_code_for_another_machine_is_shown_and_not_run():
    report = tm.explain_model(relax_module(), "llvm -mtriple=riscv64-linux-gnu")
    assert report.profile is None
    assert "compiled for riscv64" in report.notes[0]
    assert "flw" in report.kernels[0].code["Assembly"]


def test_a_model_without_kernels_has_a_report():
    g = Graph()
    data, _ = contents(tm.explain_model(g.model(g.Identity(g.input("x", [2]))), seconds=None))
    assert data["calls"] == []


@pytest.mark.slow
def test_a_compiled_file_has_its_times(tmp_path):
    tm.compile_model(two_layers()).save(tmp_path / "m.mill")
    data, _ = contents(tm.explain_model(tmp_path / "m.mill", threads=1, seconds=0))
    assert data["graphs"] == []
    assert data["calls"][0]["calls"] == 1
    with pytest.raises(InvalidValueError, match="compiled already"):
        tm.explain_model(tmp_path / "m.mill", "cuda")


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"seconds": -1}, InvalidValueError, "seconds must be"),
        ({"inputs": {}}, InvalidTypeError, "no option 'inputs'\nhint: give the arrays as `feeds`"),
        ({"quantise": "q8"}, InvalidTypeError, "did you mean 'quantize'"),
        ({"feeds": [1]}, InvalidTypeError, "feeds must be a dict"),
        ({"feeds": {}, "sizes": {"n": 1}}, InvalidValueError, "either sizes or feeds"),
        ({"shapes": {"x": [4]}}, InvalidTypeError, "has its shapes and constants already"),
    ],
)
def test_bad_options_are_refused(options, kind, words):
    with pytest.raises(kind, match=words):
        tm.explain_model(relax_module(), **options)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(tm.TVMError, match=r"tensormill\[explain\]"):
        tm.explain_model(two_layers())


@pytest.mark.slow
def test_control_flow_is_timed_by_its_rounds(tmp_path):
    report = tm.explain_model(looping_model(), threads=1, feeds=looping_feeds(5, 4), seconds=0)
    data, _ = contents(report)
    assert {call["calls"] for call in data["calls"]} >= {1, 4}
    assert {node["call"] for node in data["graphs"][-1]["nodes"]} >= set(range(len(report.calls)))
    require_pasted_schedules(report, tmp_path)
    with pytest.raises(ExecutionError):
        tm.explain_model(looping_model(), feeds=WRONG_INDEX)


@pytest.mark.slow
def test_a_model_that_is_compiled_by_its_first_run():
    g = Graph()
    proto = g.model(g.ReduceSum(g.input("x", [2, 3]), g.input("axes", [1], "int64"), keepdims=0))
    feeds = {"x": np.ones((2, 3), "float32"), "axes": np.array([0])}
    data, _ = contents(tm.explain_model(proto, threads=1, feeds=feeds, seconds=0))
    assert data["graphs"][-1]["nodes"][-1]["result"] == "float32[3]"
    with pytest.raises(InvalidValueError, match="must run to be compiled"):
        tm.explain_model(proto, seconds=None)


@pytest.mark.slow
def test_a_kernel_that_writes_into_a_concatenation_keeps_its_schedule(tmp_path):
    g = Graph()
    x = g.input("x", [64, 32])
    proto = g.model(
        g.Concat(*(g.MatMul(each, g.normal(32, 64)) for each in (x, g.Softmax(x))), axis=1)
    )
    report = tm.explain_model(proto, seconds=None)
    assert [kernel for kernel in report.kernels if kernel.note and kernel.steps]
    require_pasted_schedules(report, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "options", "language"),
    [
        ("llvm", {}, "Assembly"),
        ("llvm", {"quantize": "q4"}, "Assembly"),
        ("cuda -arch=sm_80", {}, "CUDA"),
        ("vulkan", {}, "WGSL"),
        ("c", {"shapes": {"image": [1, 3, 32, 32]}}, "C"),
    ],
)
def test_the_schedules_of_a_network_can_be_pasted(target, options, language, tmp_path):
    report = tm.explain_model(demo_network(), target, seconds=None, **options)
    assert all(kernel.code[language] for kernel in report.kernels)
    assert contents(report)[0]["memory"]["bytes"] > 0
    require_pasted_schedules(report, tmp_path)


@pytest.mark.slow
@pytest.mark.torch
def test_a_pytorch_program_names_its_modules(tmp_path):
    import torch

    network = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU()).eval()
    torch.export.save(torch.export.export(network, (torch.ones(2, 4),)), tmp_path / "m.pt2")
    data, _ = contents(tm.explain_model(tmp_path / "m.pt2", threads=1, seconds=0))
    assert data["calls"][0]["origins"][-1].endswith("node 'relu' of 1")
    assert "nn.relu" in tm.draw_graph(tmp_path / "m.pt2").dot()


@pytest.mark.slow
def test_a_quantized_model_keeps_the_names_of_its_nodes(tmp_path):
    g = Graph()
    x = g.DequantizeLinear(g.input("x", [4, 32], "uint8"), 0.1, np.uint8(3))
    weights = g.DequantizeLinear(g.random.integers(-9, 9, (32, 16), "int8"), 0.2)
    proto = g.model(g.QuantizeLinear(g.MatMul(x, weights, name="product"), 0.5))
    report = tm.explain_model(proto, threads=1, seconds=0)
    assert any("'product'" in " ".join(nodes) for _, nodes in report.calls)
    require_pasted_schedules(report, tmp_path)
