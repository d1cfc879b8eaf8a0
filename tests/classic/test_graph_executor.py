"""relay.build, the graph executor, its JSON, and the debug executor."""

import json
import subprocess
import sys

import numpy as np
import pytest
from support.gpus import require
from support.onnx_graphs import Graph, assert_same, onnxruntime_outputs
from support.random_networks import Convolutions
from tensormill.contrib.debugger import debug_executor

import tensormill as tvm
from tensormill import relay, rpc
from tensormill.contrib import graph_executor, graph_runtime
from tensormill.runtime.gpu.arrays import address_of

RANDOM = np.random.default_rng(0)
X, W, B = (RANDOM.standard_normal(shape, "float32") for shape in [(3, 8), (5, 8), (5,)])
CPU = tvm.cpu()


def expected(x=X, w=W, b=B):
    return np.maximum(x @ w.T + b, 0)


def layer(rows=3):
    x, w, b = relay.var("x", shape=(rows, 8)), relay.var("w"), relay.var("b")
    hidden = relay.nn.relu(relay.nn.bias_add(relay.nn.dense(x, w, units=5), b))
    return relay.Function([x, w, b], hidden)


@pytest.fixture(scope="module")
def lib():
    """`w` is folded, and `b` is an input."""
    return relay.build(layer(), "llvm", params={"w": W})


@pytest.fixture
def module(lib):
    return graph_executor.GraphModule(lib["default"](CPU))


def assert_output(module, wanted, index=0):
    assert_same(module.get_output(index).numpy(), wanted)


def test_inputs_are_set_by_name_position_or_keyword(module):
    module.set_input("x", tvm.nd.array(X))
    module.set_input(module.get_input_index("b"), B)
    module["run"]()
    assert_output(module, expected())
    module.run(x=2 * X.astype("float64"))
    assert_output(module, expected(2 * X))
    module.get_input("b").copyfrom(-B)
    module.run()
    out = tvm.nd.empty((3, 5))
    assert module.get_output(0, out) is out
    assert_same(out.numpy(), expected(2 * X, b=-B))
    assert module.get_input_index("nothing") == -1
    assert module.get_input_info() == ({"x": (3, 8), "b": (5,)}, {"x": "float32", "b": "float32"})


def test_an_input_is_copied_and_an_output_is_overwritten_as_in_tvm(module):
    x = X.copy()
    module.set_input(x=x, b=B)
    x[...] = 0
    module.run()
    held = module.get_output(0)
    assert_same(held.numpy(), expected())
    module.run(x=x)
    assert_same(held.numpy(), expected(x))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda m: m.set_input("xs", X), "no input 'xs'(.|\n)*did you mean 'x'"),
        (lambda m: m.set_input(y=X), "no input 'y'"),
        (lambda m: m.set_input(7, X), "3 inputs, and no input 7"),
        (lambda m: m.set_input("x"), "needs both"),
        (lambda m: m.set_input("x", X.T), r"must be float32 \(3, 8\), not float32 \(8, 3\)"),
        (lambda m: m.set_input("x", X[:1]), r"not float32 \(1, 8\)"),
        (lambda m: m.set_input("x", X.astype("int32")), "dtype float32, not int32"),
        (lambda m: m.set_input("x", tvm.nd.array(X.astype("float64"))), "not float64"),
        (lambda m: m.run(x=X), "nothing has set 'b'"),
        (lambda m: (m.get_input("b"), m.run(x=X)), "nothing has set 'b'"),
        (lambda m: m.get_output(0), "call run first"),
        (lambda m: (m.run(x=X, b=B), m.get_output(1)), "no output 1"),
        (lambda m: m.set_input("w", W + 1), "'w' was folded into the build"),
        (lambda m: m.set_input("w", W.reshape(8, 5)), "'w' was folded into the build"),
        (lambda m: m.set_input("p0", m.get_input("p0").numpy() + 1), "'p0' was folded"),
        (lambda m: m.get_input("p0").copyfrom(m.get_input("p0").numpy()), "read-only"),
        (lambda m: m.load_params(relay.save_param_dict({"w": -W})), "'w' was folded"),
        (lambda m: m.set_input_zero_copy("x", np.asfortranarray(X)), "dense"),
        (lambda m: m["rnu"], "did you mean 'run'"),
    ],
)
def test_what_would_give_a_wrong_answer_is_refused(module, action, message):
    with pytest.raises(tvm.TVMError, match=message):
        action(module)


def test_integers_are_narrowed_only_if_they_fit():
    ids = relay.var("ids", shape=(2,), dtype="int32")
    module = graph_executor.GraphModule(relay.build(relay.Function([ids], -ids))["default"](CPU))
    module.run(ids=np.array([3, 4], "int64"))
    assert module.get_output(0).numpy().tolist() == [-3, -4]
    with pytest.raises(tvm.TVMError, match="cannot hold"):
        module.set_input("ids", np.array([3, 2**40]))


def test_zero_copy_uses_the_very_tensors(module):
    x, out = tvm.nd.array(X), tvm.nd.empty((3, 5))
    module.set_input_zero_copy("x", x)
    module.set_output_zero_copy(0, out)
    x.copyfrom(-X)
    module.run(b=B)
    assert_same(out.numpy(), expected(-X))
    module.run(x=X)
    assert_same(out.numpy(), expected())
    assert_same(x.numpy(), -X)
    module.set_input_zero_copy("b", out._create_view((5,)))
    with pytest.raises(tvm.TVMError, match="output 0 shares its memory with the input 'b'"):
        module.run()


def test_the_oldest_spelling_runs():
    with relay.build_config(opt_level=1):
        graph, lib, params = relay.build(layer(), "llvm", None, {"w": W, "b": B})
    assert "unpack" in graph, "level 1 must pack the weights too"
    module = graph_runtime.create(graph, lib, ctx=CPU)
    module.set_input(**params)
    module.set_input(w=W, b=B)
    module.load_params(relay.save_param_dict(params))
    module.run(x=X)
    assert_output(module, expected())


def test_at_level_0_each_operator_is_a_node():
    with tvm.transform.PassContext(opt_level=0):
        graph, lib, _ = relay.build(layer(), params={"w": W, "b": B})
    module = debug_executor.create(graph, lib, CPU)
    module.set_input("x", X)
    assert_same(module.debug_get_output("add").numpy(), X @ W.T + B)
    assert_same(module.debug_get_output("relu").numpy(), expected())


def test_parameters_are_shared_and_not_copied(lib, module):
    other, saved = graph_executor.GraphModule(lib["default"](CPU)), relay.save_param_dict({"b": B})
    with pytest.raises(tvm.TVMError, match="no value for 'b'"):
        other.share_params(module, saved)
    module.load_params(saved)
    other.share_params(module, saved)
    module.set_input("b", 3 * B)
    other.run(x=X)
    assert_output(other, expected(b=3 * B))


def test_timing_needs_no_inputs_and_then_leaves_no_outputs(module):
    assert len(module.module.time_evaluator("run", CPU, number=1, repeat=2)().results) == 2
    with pytest.raises(tvm.TVMError, match="no outputs"):
        module.get_output(0)
    assert module.benchmark(CPU, number=1, repeat=1, end_to_end=True, x=X, b=B).mean > 0
    assert_output(module, expected())


def test_a_graph_must_belong_to_its_library(lib):
    graph = json.loads(lib.get_graph_json())
    graph_executor.create(json.dumps(graph), lib.get_lib(), CPU)
    graph["heads"] = [[0, 0, 0]]
    for text, message in [(json.dumps(graph), "does not belong"), ("{", "not JSON")]:
        with pytest.raises(tvm.TVMError, match=message):
            graph_executor.create(text, lib.get_lib(), CPU)
    with pytest.raises(tvm.TVMError, match=r"relay\.build"):
        graph_executor.create(lib.get_graph_json(), relay.vm.compile(layer()).lib, CPU)


def test_open_sizes_and_outputs_that_no_kernel_makes():
    func = layer(relay.Any())
    outputs = [func.body, func.params[2], relay.const(B), relay.reshape(func.body, (-1,))]
    lib = relay.build(relay.Function(func.params, relay.Tuple(outputs)), params={"w": W})
    module = graph_executor.GraphModule(lib["default"](CPU))
    assert module.get_input_info()[0]["x"] == (-1, 8)
    for x in (X, X[:1]):
        module.run(x=x, b=-B)
        hidden = expected(x, b=-B)
        for index, wanted in enumerate([hidden, -B, B, hidden.ravel()]):
            assert_output(module, wanted, index)


def test_a_graph_may_branch_but_the_debugger_says_that_it_cannot_follow():
    x, flag = relay.var("x", shape=(3, 8)), relay.var("flag", shape=(), dtype="bool")
    lib = relay.build(relay.Function([x, flag], relay.If(flag, x + x, -x)))
    module = graph_executor.GraphModule(lib["default"](CPU))
    for flag, wanted in [(True, 2 * X), (False, -X)]:
        module.run(x=X, flag=flag)
        assert_output(module, wanted)
    with pytest.raises(tvm.TVMError, match="branches"):
        debug_executor.create(lib.get_graph_json(), lib.get_lib(), CPU)


def dense_block():
    """Its pieces are written in place, and then it has a view and a kernel with two results."""
    g = Graph()
    x = g.input("x", [1, 32, 8, 8])
    for _ in range(2):
        piece = g.Relu(g.Conv(x, g.normal(32, 32, 1, 1) / 6))
        x = g.Conv(
            g.Concat(piece, g.Conv(piece, g.normal(32, 32, 1, 1) / 6), axis=1),
            g.normal(32, 64, 1, 1) / 8,
        )
    proto = g.model(*g.TopK(g.Reshape(g.Softmax(x, axis=1), [32, 64]), [3], outputs=2)[:1])
    return proto, {"x": g.normal(1, 32, 8, 8)}


def random_network(seed=1):
    network = Convolutions(seed)
    return network.proto, network.feeds[0]


@pytest.mark.parametrize("make", [dense_block, random_network])
def test_the_json_has_the_kernels_and_the_addresses_of_a_run(make, capsys):
    proto, feeds = make()
    mod, params = relay.frontend.from_onnx(proto, {name: x.shape for name, x in feeds.items()})
    lib = relay.build(mod, params=params)
    graph, calls = json.loads(lib.get_graph_json()), []
    machine = tvm.relax.VirtualMachine(lib.get_lib(), CPU)

    def note(_, name, is_before, result, *args):
        tensors = [x for x in args if isinstance(x, tvm.nd.NDArray)]
        if is_before:
            calls.append((name, [(address_of(x.memory), x.numpy()) for x in tensors]))

    machine.set_instrument(note)
    machine.run(**feeds)
    kernels = [
        (at, x) for at, x in enumerate(graph["nodes"]) if "output_params" in x.get("attrs", ())
    ]
    assert [node["attrs"]["func_name"] for _, node in kernels] == [name for name, _ in calls]

    module = debug_executor.create(lib.get_graph_json(), lib.get_lib(), CPU)
    module.run(**feeds, number=1, min_repeat_ms=0)
    for index, wanted in enumerate(onnxruntime_outputs(proto, feeds)):
        assert_same(module.get_output(index).numpy(), wanted, 1e-3)
    shown, table = module.debug_datum.get_output_tensors(), capsys.readouterr().out
    attrs, starts, storages = {key: x[1] for key, x in graph["attrs"].items()}, set(), set()
    in_place = 0
    for (at, node), (_, args) in zip(kernels, calls):
        assert node["name"] in table
        written = [args[int(place)] for place in node["attrs"]["output_params"].split(",")]
        sources = [(source, index) for source, index, _ in node["inputs"]]
        results = [(at, index) for index in range(len(written))]
        for (source, index), (address, array) in [*zip(sources, args), *zip(results, written)]:
            entry = graph["node_row_ptr"][source] + index
            assert (attrs["shape"][entry], attrs["dltype"][entry]) == ([*array.shape], array.dtype)
            storages.add((attrs["storage_id"][entry], address))
            if (offset := attrs["arena_offset"][entry]) >= 0:
                starts.add(address - offset)
                assert offset + array.nbytes <= attrs["arena_bytes"]
        is_in_place = int(node["attrs"]["output_params"].split(",")[0]) < len(sources)
        in_place += is_in_place  # then a part of the tensor is yet to be written
        for (source, index), (_, array) in zip(sources, () if is_in_place else args):
            name = graph["nodes"][source]["name"]
            key = f"{name}____topo-index:{source}____output-num:{index}"
            np.testing.assert_array_equal(shown[key].numpy(), array)
    assert len(starts) == 1 and (in_place or make is not dense_block)
    assert len(storages) == len({x for x, _ in storages}) == len({x for _, x in storages})


def test_the_debugger_writes_tvms_files_and_removes_only_those(lib, tmp_path):
    (tmp_path / "mine").write_text("kept")
    module = debug_executor.create(lib.get_graph_json(), lib.get_lib(), CPU, dump_root=tmp_path)
    module.run(x=X, b=B, number=1)
    folder = tmp_path / "_tvmdbg_device_CPU_0"
    outputs = tvm.runtime.load_param_dict_from_file(folder / "output_tensors.params")
    assert_same(outputs["x____topo-index:0____output-num:0"].numpy(), X)
    assert_same([*outputs.values()][-1].numpy(), expected())
    kernel = json.loads((folder / "_tvmdbg_graph_dump.json").read_text())["nodes"][-1]
    assert (kernel["shape"], sorted(kernel["inputs"])) == ([3, 5], ["b", "p0", "x"])
    events = json.loads((folder / "_tvmdbg_execution_trace.json").read_text())["traceEvents"]
    assert events[-1]["name"] == kernel["name"]
    assert [row["Name"] for row in module.profile().calls] == [kernel["op"]]
    with pytest.raises(tvm.TVMError, match="no node 'y'"):
        module.debug_get_output("y")
    module.exit()
    assert [each.name for each in tmp_path.iterdir()] == ["mine"]


@pytest.mark.toolchain
def test_an_exported_library_runs_without_the_compiler(lib, tmp_path):
    lib.export_library(tmp_path / "net.so")
    (tmp_path / "net.json").write_text(lib.get_graph_json())
    tvm.runtime.save_param_dict_to_file({"x": X, "w": W, "b": B}, tmp_path / "net.params")
    program = """
import sys, numpy, tensormill as tvm
lib = tvm.runtime.load_module("net.so")
executor = lib["default"](tvm.cpu())
executor["load_params"](open("net.params", "rb").read())
executor["run"]()
numpy.save("out", executor["get_output"](0).numpy())
tvm.contrib.graph_executor.create(open("net.json").read(), lib, tvm.cpu())
assert lib["get_graph_json"]() == open("net.json").read()
assert "tensormill.tir" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert_same(np.load(tmp_path / "out.npy"), expected())


@pytest.mark.toolchain
def test_the_tutorial_for_remote_devices_runs_in_a_local_session(lib, tmp_path):
    lib.export_library(tmp_path / "net.tar")
    remote = rpc.LocalSession()
    remote.upload(tmp_path / "net.tar")
    (tmp_path / "net.tar").unlink()
    module = graph_executor.GraphModule(remote.load_module("net.tar")["default"](remote.cpu(0)))
    module.run(x=X, b=B)
    assert_output(module, expected())


def test_a_session_keeps_to_its_folder_and_has_no_network():
    remote = rpc.LocalSession()
    remote.upload(b"abc", "data")
    assert (remote.download("data"), remote.listdir()) == (b"abc", ["data"])
    remote.remove("data")
    assert remote.listdir() == []
    with pytest.raises(tvm.TVMError, match="not in the session's folder"):
        remote.upload(b"abc", "../data")
    with pytest.raises(tvm.TVMError, match="LocalSession"):
        rpc.connect_tracker()


@pytest.mark.gpu
def test_the_executors_run_on_a_gpu(lib):
    device = require("opencl")
    with pytest.raises(tvm.TVMError, match="built for cpu"):
        lib["default"](device)
    built = relay.build(layer(), tvm.target.Target("opencl", host="llvm"), params={"w": W})
    module = debug_executor.create(built.get_graph_json(), built.get_lib(), rpc.LocalSession().cl())
    module.set_input(**built.get_params())
    module.set_input_zero_copy("b", tvm.nd.array(B, device))
    module.run(x=X, number=1)
    assert module.get_output(0).device == device
    assert_output(module, expected())
    assert_same([*module.debug_datum.get_output_tensors().values()][-1].numpy(), expected())
    assert module.benchmark(device, number=1, repeat=1).mean > 0
    evaluate = relay.create_executor("vm", device=device, target="opencl").evaluate(layer())
    assert_same(evaluate(X, W, B).numpy(), expected())
