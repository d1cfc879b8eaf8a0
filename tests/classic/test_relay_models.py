"""Relay's importers, its ready-made networks, and its executors of functions."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.onnx_graphs import Graph, assert_same, onnxruntime_outputs
from tensormill.relay import testing

import tensormill as tvm
from tensormill import relay
from tensormill.contrib import graph_executor
from tensormill.runtime.vm import Executable, VirtualMachine


def run(mod, params, **inputs):
    config = {"relay.backend.use_auto_scheduler": True}
    with tvm.transform.PassContext(opt_level=3, config=config):
        lib = relay.build(mod, target="llvm", params=params)
    module = graph_executor.GraphModule(lib["default"](tvm.cpu()))
    module.run(**inputs)
    return module.get_output(0).numpy()


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)


def onnx_model():
    g = Graph()
    hidden = g.Relu(g.Conv(g.input("in.0", ["n", 2, 5, 5]), g.normal(4, 2, 3, 3), g.normal(4)))
    return g.model(g.Gemm(g.Flatten(hidden), g.normal(36, 3))), g.normal(2, 2, 5, 5)


@pytest.mark.parametrize("freezes", [True, False])
def test_an_onnx_model_is_shown_as_relay_and_runs(freezes):
    proto, x = onnx_model()
    mod, params = relay.frontend.from_onnx(proto, {"in.0": x.shape}, freeze_params=freezes)
    assert sorted(params) == ([] if freezes else ["w0", "w1", "w2"])
    assert testing.count_ops(mod["main"])["nn.conv2d"] == 1
    assert_same(run(mod, params, **{"in.0": x}), *onnxruntime_outputs(proto, {"in.0": x}))


def test_an_open_batch_runs_on_the_virtual_machine():
    proto, x = onnx_model()
    mod, params = relay.frontend.from_onnx(
        proto, {"in.0": (relay.Any(), 2, 5, 5)}, "float32", None, False
    )
    code, lib = relay.vm.compile(mod, "llvm", params=params).save()
    machine = VirtualMachine(Executable.load_exec(code, lib), tvm.cpu())
    (wanted,) = onnxruntime_outputs(proto, {"in.0": x})
    assert_same(machine.run(x).numpy(), wanted)
    assert_same(machine.invoke("main", **{"in.0": x[:1]}).numpy(), wanted[:1])
    assert len(machine.benchmark(tvm.cpu(), x[1:], number=1, repeat=2).results) == 2
    assert_same(machine.get_outputs()[0].numpy(), wanted[1:])
    with pytest.raises(tvm.TVMError, match="one `save`"):
        Executable.load_exec(b"other", lib)


@pytest.mark.parametrize("kind", ["debug", "graph", "vm"])
def test_an_executor_evaluates_functions_and_expressions(kind):
    x, y = relay.var("x", shape=(2,)), relay.var("y", shape=())
    mod = tvm.IRModule.from_expr(relay.Function([x, y], relay.Tuple([x - y, x * y])))
    executor = relay.create_executor(kind, mod, tvm.cpu(), "llvm")
    for args, named in [(([3, 4], 2), {}), ((relay.const(2.0),), {"x": np.array([3.0, 4.0])})]:
        assert [r.numpy().tolist() for r in executor.evaluate()(*args, **named)] == [[1, 2], [6, 8]]
    call = mod.get_global_var("main")(x, relay.const(5.0))
    result = executor.evaluate(relay.TupleGetItem(call, 1), {x: relay.const([1.0, 2.0])})
    assert result.numpy().tolist() == [5, 10]
    bound = relay.create_executor(kind, mod, params={"y": np.float32(1)}).evaluate()
    assert bound([3, 4])[0].numpy().tolist() == [2, 3]
    for args in [(), ([3, 4], 1), ([3, 4, 5],)]:
        bound([0, 0])
        with pytest.raises(tvm.TVMError, match=r"takes 1 arguments|must have size 2"):
            bound(*args)


def test_an_executor_keeps_the_kernels_of_an_imported_model():
    builder, x = (
        tvm.relax.BlockBuilder(),
        tvm.relax.Var("x", tvm.relax.TensorStructInfo([2], "int32")),
    )
    with builder.function("main", [x]):
        builder.emit_func_output(
            builder.emit_te(lambda a: tvm.te.compute([2], lambda i: a[i] + 1), x)
        )
    evaluate = relay.create_executor("vm", relay.from_relax(builder.get())).evaluate()
    assert evaluate([1, 5]).numpy().tolist() == [2, 6]


def test_the_perceptron_computes_what_it_should_also_once_optimized():
    mod, params = testing.mlp.get_workload(2)
    x = np.random.default_rng(0).standard_normal((2, 1, 28, 28), "float32")
    first, second, third = (params[f"fc{n}_weight"].numpy().T for n in (1, 2, 3))
    wanted = softmax(np.maximum(np.maximum(x.reshape(2, -1) @ first, 0) @ second, 0) @ third)
    assert_same(run(mod, params, data=x), wanted)
    optimized, left = relay.optimize(mod, "llvm", params)
    assert [param.name_hint for param in optimized["main"].params] == ["data"]
    assert "Primitive=1" in str(optimized)
    assert_same(run(optimized, left, data=x), wanted)


@pytest.mark.thinned
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_small_resnet_agrees_with_numpy(layout):
    shape = (3, 8, 8) if layout == "NCHW" else (8, 8, 3)
    mod, params = testing.resnet.get_workload(1, 4, 8, shape, layout)
    x = np.random.default_rng(0).standard_normal((1, 3, 8, 8), "float32")

    def conv(data, name, stride=1):
        weight = params[f"{name}_weight"].numpy()
        weight = weight if layout == "NCHW" else weight.transpose(3, 2, 0, 1)
        padded = np.pad(data, [(0, 0)] * 2 + [(weight.shape[2] // 2,) * 2] * 2)
        windows = sliding_window_view(padded, weight.shape[2:], (2, 3))[:, :, ::stride, ::stride]
        return np.einsum("nchwrs,ocrs->nohw", windows, weight)

    net = conv(x, "conv0")  # every batch norm starts as nearly the identity
    for stage, stride in [(1, 1), (2, 2), (3, 2)]:
        name, net = f"stage{stage}_unit1", np.maximum(net, 0)
        inner = np.maximum(conv(net, f"{name}_conv1", stride), 0)
        net = conv(inner, f"{name}_conv2") + conv(net, f"{name}_sc", stride)
    wanted = softmax(np.maximum(net, 0).mean(axis=(2, 3)) @ params["fc1_weight"].numpy().T)
    given = x if layout == "NCHW" else x.transpose(0, 2, 3, 1)
    assert_same(run(mod, params, data=given), wanted, 1e-3)


@pytest.mark.parametrize(
    ("make", "millions"),  # of weights, as published
    [
        (lambda: testing.resnet.get_net(1, 1000, 18), 11.7),
        (lambda: testing.resnet.get_net(1, 1000, 50), 25.6),
        (lambda: testing.mobilenet.mobile_net(), 4.3),
        (lambda: testing.mobilenet.mobile_net(data_shape=(1, 224, 224, 3), layout="NHWC"), 4.3),
        (lambda: testing.vgg.get_net(1, (3, 224, 224), 1000, "float32", 16), 138.4),
        (lambda: testing.squeezenet.get_net(1, (3, 224, 224), 1000, "1.1", "float32"), 1.2),
    ],
)
def test_the_networks_have_their_known_sizes(make, millions):
    func = testing.run_infer_type(make())
    weights = [x.checked_type.concrete_shape for x in func.params if x.name_hint != "data"]
    assert round(sum(map(np.prod, weights)) / 1e6, 1) == millions
    assert func.ret_type.concrete_shape == (1, 1000)


def one_input(shape=(2,)):
    x = relay.var("x", shape=shape)
    return relay.Function([x], -x)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: relay.frontend.from_tensorflow(None), "tf2onnx"),
        (lambda: testing.inception_v3.get_workload(), "from_onnx"),
        (lambda: relay.backend.Executor("aot"), "export_library"),
        (lambda: relay.create_executor("grpah"), "did you mean 'graph'"),
        (lambda: relay.build(one_input(), {"cpu": "llvm", "cuda": "cuda"}), "one device"),
        (lambda: relay.build(one_input(), params={"x": np.zeros(3, "float32")}), "'x' is Tensor"),
        (lambda: relay.build(one_input().body), "IRModule.from_expr"),
        (lambda: relay.frontend.from_onnx(onnx_model()[0], {"in.1": (1,)}), "did you mean 'in.0'"),
        (lambda: testing.resnet.get_workload(num_layers=19), "not 19"),
    ],
)
def test_a_refusal_names_the_way_out(action, message):
    with pytest.raises(tvm.TVMError, match=message):
        action()
