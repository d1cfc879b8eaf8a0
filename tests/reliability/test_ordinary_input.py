"""What people type and pass, in its ordinary variety, gives what the plain form gives."""

import json
import runpy
import sys
import tempfile
import textwrap

import numpy as np
import onnx
import pytest
from support.measuring import product
from support.onnx_graphs import Graph
from tensormill.meta_schedule.database import JSONDatabase, TuningRecord
from tensormill.relax.frontend import nn

import tensormill as tm
from tensormill import TVMError, relax
from tensormill.base.shapes import parse_shape
from tensormill.cli import main
from tensormill.ir import assert_structural_equal
from tensormill.script import from_source
from tensormill.target import Target

X = np.arange(6, dtype="float32").reshape(2, 3)
FUTURE = "from __future__ import annotations\n"
HEADER = "from tensormill.script import ir as I, relax as R, tir as T\nN = 3\n"
MODULE = '''
@I.ir_module
class Módulo:
    @T.prim_func
    def größe(数据: T.Buffer((2, N), "float32"), é: T.Buffer((2, N), "float32")):
        """Zweimal so groß."""
        for µ, j in T.grid(2, N):  # deux fois
            é[µ, j] = 数据[µ, j] \\
                * T.float32(2)

    @R.function
    def main(输入: R.Tensor((2, N), "float32")):
        return R.call_tir(Módulo.größe, (输入,), R.Tensor((2, N), "float32"))
'''
SCRIPTS = {
    "tabs": lambda text: text.replace("    ", "\t"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "form feed": lambda text: "\f" + text,
    "future": lambda text: FUTURE + text,
    "typed constant": lambda text: text.replace("N = 3", "N: int = 3"),
    "program": lambda text: text + 'if __name__ == "__main__":\n    raise SystemExit',
    "all": lambda text: "\ufeff" + (FUTURE + text).replace("    ", "\t").replace("\n", "\r\n"),
}


def run_file(text, folder):
    (path := folder / "a script é.py").write_bytes(text.encode())
    return runpy.run_path(str(path))


@pytest.mark.parametrize("form", SCRIPTS)
def test_a_script_as_text_and_as_a_file(form, tmp_path):
    text, plain = SCRIPTS[form](HEADER + MODULE), from_source(HEADER + MODULE)
    assert_structural_equal(from_source(text), plain)
    assert_structural_equal(run_file(text, tmp_path)["Módulo"], plain)


def test_a_name_in_extra_vars_is_read_as_python_reads_it():
    text = '@T.prim_func\ndef f(A: T.Buffer((µ,), "int32")):\n    A[0] = 0'
    (buffer,) = from_source(text, {"µ": 5}).buffer_map.values()
    assert buffer.shape[0].value == 5


@pytest.mark.parametrize("future", ["", FUTURE])
def test_an_annotation_never_takes_a_global_for_the_name_that_hides_it(future, tmp_path):
    inner = textwrap.indent(MODULE.replace("T.grid(2, N)", "T.grid(2, 1)"), " " * 8)
    inner = inner.replace('(输入,), R.Tensor((2, N), "float32")', "(输入,), 输入.struct_info")
    text = f"{future}{HEADER}def outer(N):\n    def inner():{inner}        return Módulo\n"
    make = run_file(text + "    return inner(), inner", tmp_path)["outer"]
    at_once, later = make(5)
    assert at_once["main"].params[0].struct_info.shape[1].value == 5
    if future:
        with pytest.raises(TVMError, match="'N' belongs to a function that has returned"):
            later()
    else:
        assert_structural_equal(later(), at_once)


@pytest.mark.parametrize(
    "text", ["1x3x224", "1,3,224", "[1, 3, 224]", " ( 1,3 , 224, ) ", "1 3 224", "1 X 3 × 224"]
)
def test_a_typed_shape(text):
    assert parse_shape(text) == (1, 3, 224)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("1,024", "a comma may part two sizes, or the digits of one"),
        ("3x1,200", "a comma may part"),
        ("[1,", "bracket is not closed"),
        ("1x-1", "'-1' is not a size"),
        ("2.0x3", "'2.0' is not a size"),
        ("1xx3", "is not a size"),
    ],
)
def test_a_doubtful_shape_is_refused(text, reason):
    with pytest.raises(TVMError, match=reason):
        parse_shape(text)


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        (" LLVM\t-MCPU = Haswell\n", "llvm -mcpu=haswell"),
        ("llvm -mcpu= haswell -Num_Cores =2", "llvm -mcpu=haswell -num-cores=2"),
        ("llvm -mcpu haswell -mattr = -AVX2 , -fma", "llvm -mcpu=haswell -mattr=-avx2,-fma"),
        ("llvm -mattr -fma -mcpu=haswell", "llvm -mcpu=haswell -mattr=-fma"),
        ('{"Kind": " LLVM", "MCPU": "Haswell "}', "llvm -mcpu=haswell"),
        ("llvm -mcpu=Cortex-M4 -mfloat-abi=SOFT", "llvm -mcpu=cortex-m4 -mfloat-abi=soft"),
        ("CUDA -ARCH=SM_80", "cuda -arch=sm_80"),
        ("ROCm -mcpu=GFX90A", "rocm -mcpu=gfx90a"),
    ],
)
def test_a_target_in_any_case_and_spacing(typed, plain):
    assert Target(typed) == Target(plain)
    if "{" not in typed:
        assert tm.device(typed) == tm.device(plain)


def doubling():
    g = Graph()
    x = g.input("入力 x", ["バッチ", 3])
    return g.model(g.Add(x, x))


def only(outputs):
    (output,) = outputs.values()
    return output


class Doubling(nn.Module):
    def forward(self, x):
        return x + x


@pytest.fixture(scope="module")
def doors():
    """Each doubles an array of the shape of X."""
    mod = from_source(HEADER + MODULE)
    model = tm.compile_model(doubling(), shapes={"入力 x": "2x3"})
    assert model.inputs[0].shape == (2, 3)
    spec = {"forward": {"x": nn.spec.Tensor((2, 3), "float32")}}

    def machine(mod):
        return relax.VirtualMachine(tm.compile(mod, "llvm"), tm.cpu())

    vm = machine(mod)
    return {
        "run": lambda x: only(model.run({"入力 x": x})),
        "constants": lambda x: only(tm.compile_model(doubling(), constants={"入力 x": x}).run({})),
        "vm": vm["main"],
        "invoke": lambda x: vm.invoke("main", x),
        "bound": lambda x: machine(relax.transform.BindParams("main", {"输入": x})(mod))["main"](),
        "tensor": lambda x: vm["main"](tm.runtime.empty((2, 3)).copyfrom(x)),
        "const": lambda x: vm["main"](relax.const(x, "float32").data),
        "node": lambda x: 2 * relax.Constant(x).data.numpy(),
        "jit": Doubling().jit(spec, out_format="numpy")["forward"],
    }


ARRAYS = {
    "fortran": np.asfortranarray(X),
    "big-endian": np.asfortranarray(X).astype(">f4"),
    "floats": X.tolist(),
    "integers": tuple(map(tuple, X.astype(int).tolist())),
}


@pytest.mark.parametrize("form", ARRAYS)
def test_an_array_through_every_door(form, doors):
    for name, door in doors.items():
        np.testing.assert_array_equal(np.asarray(door(ARRAYS[form])), 2 * X, name)


def test_a_ragged_list_is_refused_at_every_door(doors):
    for door in doors.values():
        with pytest.raises(TVMError, match="inhomogeneous"):
            door([[1, 2, 3], [4]])


def test_files_that_an_editor_has_saved(tmp_path):
    func = product(2, 2, 2)
    assert_structural_equal(tm.ir.load_json("\ufeff" + tm.ir.save_json(func)), func)
    database = JSONDatabase(work_dir=tmp_path)
    workload, trace = database.commit_workload(func), tm.tir.Schedule(func).trace
    database.commit_tuning_record(TuningRecord(trace, workload, [1.0], Target("llvm")))
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert len(JSONDatabase(work_dir=tmp_path)) == 1


def test_commands_with_spaces_in_every_path(tmp_path, monkeypatch, capsys):
    def command(*words):
        monkeypatch.setattr(sys, "argv", ["tensormill", *map(str, words), "--json"])
        with pytest.raises(SystemExit):
            main()
        return json.loads(capsys.readouterr().out)

    (folder := tmp_path / "Zoë's models, new").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    names = "a b.onnx", "a b.mill", "i n.npy", "o ut.npy", "lib a, b.so"
    model, saved, given, result, library = (folder / name for name in names)
    onnx.save(doubling(), model)
    np.save(given, ARRAYS["big-endian"])
    for shape in ("2x3", "入力 x = [2, 3]"):
        found = command("compile", model, "-o", saved, "--shape", shape, "--target", " LLVM")
        assert found["inputs"][0]["shape"] == [2, 3]
    command("run", saved, "-i", given, "-o", result)
    np.testing.assert_array_equal(np.load(result), 2 * X)
    assert "error" not in command("compile", model, "-o", library) and library.exists()
    assert "error" not in command("run", saved, "-i", f"入力 x = {given}")
    as_c = "--shape", "2x3", "--target", " C", "-o", folder / "new" / "net.v2"
    assert "error" not in command("compile", model, *as_c)
    g = Graph()
    onnx.save(g.model(g.Add(g.input("a", ["n"]), g.input("b", ["n"]))), model)
    error = command("compile", model, "-o", saved, "--shape", "3")["error"]
    assert "cannot tell which input" in error["message"] and "'a', 'b'" in error["hint"]


def identity(dtype="float32"):
    g = Graph()
    return g.model(g.Identity(g.input("x", ["n"], dtype)))


def test_a_list_of_small_and_huge_unsigned_integers():
    [result] = tm.compile_model(identity("uint64")).run({"x": [2**63 + 1, 1]}).values()
    assert result.tolist() == [2**63 + 1, 1]


@pytest.mark.parametrize("path", [None, "a\0b.so", "folder.so/"])
def test_what_is_no_path_of_a_file_is_refused(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = tm.compile_model(identity())
    for use in (model.save, tm.load_model, tm.compile_model):
        with pytest.raises(TVMError):
            use(path)
    assert not list(tmp_path.iterdir())


def test_a_model_that_compiles_as_it_runs_keeps_its_own_weights_and_shapes(tmp_path):
    g, shape, data = Graph(), [1, 4], tmp_path / "w.bin"
    scaled = g.Mul(g.input("x", ["n", 4]), np.ones(4, "float32"))
    proto = g.model(g.ReduceSum(scaled, g.input("axes", [1], "int64")))
    apart = {"save_as_external_data": True, "location": data.name, "size_threshold": 0}
    onnx.save(proto, tmp_path / "net.onnx", **apart)
    model = tm.compile_model(tmp_path / "net.onnx", shapes={"x": shape})
    shape[0] = 2
    data.write_bytes(b"")
    [result] = model.run({"x": [[1, 2, 3, 4]], "axes": [1]}).values()
    assert result.tolist() == [[10]]
