"""What is printed parses back structurally equal. `support.relax_ops` does so for each operator."""

# ruff: noqa: SIM108

import ast

import numpy as np
import pytest
from tensormill.relax.frontend.onnx import from_onnx

import tensormill as tm
from fuzz.graphs.generation import random_graph
from tensormill import relax, te, tir
from tensormill.base.errors import DiagnosticError
from tensormill.driver.pipeline import graph_pipeline
from tensormill.ir import IRModule, assert_structural_equal, register_op_attr
from tensormill.relax import op, transform
from tensormill.script import from_source
from tensormill.script import ir as I
from tensormill.script import relax as R
from tensormill.script import tir as T

VECTOR = relax.TensorStructInfo((4,), "float32")


def assert_round_trip(original, **options):
    text = original.script(show_meta=True, **options)
    compile(ast.parse(text), "<script>", "exec")
    parsed = from_source(text)
    assert_structural_equal(parsed, original)
    return text


def function_of(build, *params, name="main", **options):
    builder = relax.BlockBuilder()
    with builder.function(name, list(params), **options):
        builder.emit_func_output(build(builder, *params))
    return builder.get()


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.thinned
def test_every_stage_of_a_random_graph(seed):
    graph = random_graph(seed)
    settings = {name: x for name, x in graph.feeds(0).items() if x.size <= 8}  # as axes are
    mod = from_onnx(graph.proto(), constants=settings)
    assert "check_well_formed" not in assert_round_trip(mod)
    for each in graph_pipeline(tm.target.Target("llvm")).passes:
        before, mod = mod, each(mod)
        if not tm.ir.structural_equal(before, mod):
            assert "check_well_formed" not in assert_round_trip(mod), each.info.name


@I.ir_module
class Everything:
    I.module_attrs({"owner": "me", "count": 2})
    library = R.ExternFunc("some.library")

    @T.prim_func
    def ramp(a: T.handle, b: T.handle, m: T.int64):
        n = T.int64()
        A, B = T.match_buffer(a, (n,)), T.match_buffer(b, (n,))
        for i in range(n):
            B[i] = A[i] + T.Cast("float32", m)

    @T.prim_func(private=True)
    def clear(A: T.Buffer((4,), "float32")):
        for i in range(4):
            A[i] = 0

    @R.function(pure=False)
    def calls(x: R.Tensor(("n",), "float32"), y: R.Tensor((4,), "float32"), s: R.Shape(["m"])):
        n, m = T.int64(), T.int64()
        cls = Everything
        same = R.Tensor((n,), "float32")
        a = R.call_tir(cls.ramp, x, same, tir_vars=[m])
        b = R.call_tir_inplace(cls.clear, y, 0, R.Tensor((4,), "float32"))
        c = R.call_dps_packed("dps", (a, b), [same, same])
        d = R.call_packed("packed", a, "text", R.dtype("int8"), 2, sinfo_args=(same, R.Object))
        f = R.call_pure_packed("pure", c, R.prim_value(1.5), R.shape([n, m * 2]), sinfo_args=same)
        g = R.call_py_func("python", (f,), same)
        h = R.call_inplace_packed("inplace", g, inplace_indices=0, sinfo_args=same)
        R.call_packed("effect", cls.library, R.null_value(), R.tuple())
        R.print(a, b, format='{} and "{}"\n')
        R.assert_op(R.prim_value(n > 0), [a], format="{} is empty")
        R.assert_shape(m < 5, "m is {0}", m)
        closure = R.make_closure(cls.scalars, (R.prim_value(n),))
        return (
            d,
            h,
            R.invoke_closure(closure, (), R.Object),
            R.tensor_to_shape(R.const([1], "int64")),
        )

    @R.function(private=True)
    def scalars(k: R.Prim(value="k_value"), f: R.Prim("float64"), i: R.Prim(value="small")):
        small = T.int32()
        return R.prim_value(small + 1), R.prim_value(T.int32(3)), R.prim_value(True), f

    @R.function
    def vague(a: R.Tensor, b: R.Tensor("int8", ndim=2), c: R.Shape(ndim=1), f: R.Callable):
        R.func_ret_struct_info(R.Tensor)
        rows, columns = T.int64(is_size_var=True), T.int64()
        with R.dataflow():
            known = R.match_cast(b, R.Tensor((rows, columns), "int8"))
            looser: R.Tensor("int8") = R.reshape(known, (T.max(rows * columns, 0),))
            trusted: R.assumed(R.Tensor((4,), "int8")) = looser
            R.output(trusted)
        return trusted

    @R.function
    def control(x: R.Tensor(("n",), "float32"), c: R.Tensor((), "bool"), k: R.Tensor((), "int32")):
        @R.function
        def power(y: R.Tensor(("m",), "float32"), left: R.Tensor((), "int32")) -> R.Tensor(
            ("m",), "float32"
        ):
            if left > R.const(0):
                result = power(y * y, left - R.const(1))
            else:
                result = y
            return result

        @R.function
        def shifted(y: R.Tensor(("n",), "float32")):
            return y + x

        while k > R.const(0):
            k -= R.const(1)
            if c:
                x, c = R.concat([x, x]), not c
            elif k == R.const(3):
                with R.dataflow():
                    x = R.negative(x)
                    R.output(x)
        if c:
            pair = (R.const(1), k)
        else:
            pair = (k, k)
        return power(x, pair[1]), shifted


def test_every_kind_of_node():
    text = assert_round_trip(Everything)
    assert "check_well_formed" not in text and "R.Call(" not in text
    assert_round_trip(Everything, name="Other", syntax_sugar=False)
    for name in ("scalars", "vague", "control", "calls"):
        assert_round_trip(Everything[name])


@pytest.mark.parametrize(
    "make",
    [
        transform.LambdaLift,
        transform.CanonicalizeBindings,
        transform.LegalizeOps,
        transform.Normalize,
    ],
)
def test_control_flow_after_a_pass(make):
    assert_round_trip(make()(IRModule({"control": Everything["control"]})))


def test_a_module_with_composite_functions():
    mod = function_of(lambda _, x: x, relax.Var("x", VECTOR))
    builder, x = relax.BlockBuilder(mod), relax.Var("x", VECTOR)
    with builder.function("main", [x]):
        with builder.dataflow():
            y = builder.emit_output(op.nn.relu(x + relax.const([1.0, 2, 3, 4])))
        builder.emit_func_output(y)
    pattern = relax.dpl.is_op("relax.nn.relu")(relax.dpl.wildcard())
    for annotate_codegen in (False, True):
        fuse = transform.FuseOpsByPattern(
            [("lib.relu", pattern)], annotate_codegen=annotate_codegen
        )
        assert "Composite" in assert_round_trip(fuse(builder.get()))


ODD_NAMES = [
    "class",
    "a.b",
    'say "hi"',
    "x",
    "x",
    "",
    "R",
    "T",
    "cls",
    "Module",
    "1st",
    "é\n",
    "min",
]


def test_any_text_may_be_a_name():
    sizes = [tir.Var(name, "int64") for name in ODD_NAMES]
    infos = [relax.TensorStructInfo((size, tir.min(size, 3)), "int8") for size in sizes]
    builder = relax.BlockBuilder()
    previous = None
    for name in dict.fromkeys(ODD_NAMES):
        params = list(map(relax.Var, ODD_NAMES, infos))
        with builder.function(name, params, attrs={name: name}):
            values = [builder.emit(op.abs(param), param.name_hint) for param in params]
            previous = builder.emit_func_output(previous(*values) if previous else values)
    builder.update_func("an.extern", relax.ExternFunc('odd "symbol"'))
    assert_round_trip(builder.get())


@pytest.mark.parametrize(
    "array",
    [
        np.float32(0.1),
        np.float16([[65504, 6e-8], [-0.0, np.inf]]),
        np.float64([1e-310, np.nan]),
        np.uint32([0xFFC00001]).view("float32"),
        np.uint64([2**64 - 1]),
        np.zeros((0, 3), "int8"),
        np.array([True, False]),
        np.arange(600, dtype="int16").reshape(20, 30).T,
    ],
    ids=lambda array: f"{array.dtype}{list(array.shape)}",
)
def test_constants_keep_every_bit(array):
    assert_round_trip(function_of(lambda builder: builder.emit(relax.const(array))))


def test_large_constants_are_left_out_unless_asked_for():
    weights = relax.const(np.ones(100, "float32"))
    attrs = {"params": [tm.nd.array(np.ones(50, "int8"))]}
    mod = function_of(lambda _: weights + weights, attrs=attrs)
    assert assert_round_trip(mod).count('metadata["relax.expr.Constant"][1]') == 2
    assert len(mod.script()) < 600
    with pytest.raises(DiagnosticError, match="show_meta=True"):
        from_source(mod.script())


@relax.define_op("relax.script_test.scale")
class Scale(relax.Operator):
    factor: float = 1.0

    def compute(self, data):
        return te.compute(data.shape, lambda *index: data[index] * self.factor)


def test_operators_that_users_define():
    register_op_attr("script_test.bare", "FInferStructInfo", lambda call, _: VECTOR)
    register_op_attr("script_test.bare", "FPurity", True)
    bare = tm.ir.Op.get("script_test.bare")
    mod = function_of(lambda _, x: relax.Call(bare, [Scale(2.0)(x)]), relax.Var("x", VECTOR))
    assert "R.script_test.scale(x, factor=2.0)" in assert_round_trip(mod)


def test_a_call_that_its_function_would_change_is_spelled_out():
    n = tir.Var("n", "int64")
    x = relax.Var("x", relax.TensorStructInfo((n,), "float32"))
    call = relax.Call(tm.ir.Op.get("relax.reshape"), [x, relax.ShapeExpr([0])])
    assert 'R.Call("relax.reshape"' in assert_round_trip(function_of(lambda _, x: call, x))


def test_a_function_that_is_not_well_formed_says_so():
    mod = function_of(lambda builder, x: builder.emit(op.print(x)), relax.Var("x", VECTOR))
    assert "check_well_formed=False" in assert_round_trip(mod)


def test_a_long_chain_needs_no_deep_stack():
    def chain(builder, x):
        for _ in range(1500):
            x = builder.emit(op.negative(x))
        return x

    assert_round_trip(function_of(chain, relax.Var("x", VECTOR)))
