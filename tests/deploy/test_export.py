"""What an export refuses, which tools it finds, and what it leaves when it fails."""

import os
import shutil
import subprocess

import pytest
from support.onnx_graphs import Graph, helper, type_of

import tensormill as tm
from tensormill.base import toolchain
from tensormill.deploy.cpu_check import PROBES
from tensormill.deploy.interface import choose_prefix
from tensormill.driver import build_model
from tensormill.script import ir as I
from tensormill.script import relax as R
from tensormill.script import tir as T
from tensormill.target import Target, cpus


def negation(target="llvm"):
    g = Graph()
    return tm.compile_model(g.model(g.Neg(g.input("x", ["n"]))), target)


@pytest.mark.parametrize(
    ("path", "prefix"),
    [
        ("libnet.so", "net"),
        ("out/net.o", "net"),
        ("libmy-net.v2.a", "my_net"),
        ("lib.a", "lib"),
        ("lib-my.net.so", "my"),
        ("lib3d.so", "model_3d"),
        ("libtimer.so", "model_timer"),
        ("模型.o", "model"),
    ],
)
def test_the_prefix_comes_from_the_name(path, prefix):
    assert choose_prefix(path, None) == prefix


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("net.dll", {}, r"ends in \.so, \.dylib, \.a, \.o"),
        ("libnet.so", {"prefix": "3d"}, "'3d' cannot be the prefix"),
        ("libnet.so", {"prefix": "a b"}, "'a b' cannot be the prefix"),
        ("libnet.so", {"prefix": "timer"}, "the C library has names with the prefix 'timer'"),
        ("libnet.dylib", {}, "has no .dylib files"),
        ("absent/libnet.so", {}, r"cannot write .*absent/libnet\.so"),
    ],
)
def test_a_bad_name_is_refused(name, options, message, tmp_path):
    with pytest.raises(tm.TVMError, match=message):
        negation().export_library(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def calling_python():
    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor((4,), "float32")):
            return R.call_dps_packed("my.function", (x,), R.Tensor((4,), "float32"))

    return build_model(Module, Target("llvm"))


def calling_python_from_a_kernel():
    @I.ir_module
    class Module:
        @T.prim_func(private=True)
        def kernel(x: T.Buffer((1,), "float32"), y: T.Buffer((1,), "float32")):
            T.evaluate(T.call_packed("my.function", 1))
            y[0] = x[0]

        @R.function
        def main(x: R.Tensor((1,), "float32")):
            return R.call_tir(Module.kernel, (x,), R.Tensor((1,), "float32"))

    return build_model(Module, Target("llvm"))


def specialising():
    g = Graph()
    return tm.compile_model(g.model(g.Squeeze(g.input("x", [1, 3]), g.input("a", [1], "int64"))))


def taking_a_sequence():
    g = Graph()
    items = g.typed_input("items", helper.make_sequence_type_proto(type_of("float32", [2])))
    return tm.compile_model(g.model(g.SequenceLength(items)))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (calling_python, "needs Python, for 'my.function'"),
        (calling_python_from_a_kernel, "needs Python: one of its kernels calls a packed function"),
        (lambda: negation("cuda -arch=sm_80"), "a model for cuda cannot be exported"),
        (specialising, "cannot be exported, since its code depends on .*'a'"),
        (taking_a_sequence, "only tensors, and not items: sequence of float32"),
    ],
)
def test_a_model_that_c_cannot_run_is_refused(make, reason, tmp_path):
    model = make()
    with pytest.raises(tm.TVMError, match=reason):
        model.export_library(tmp_path / "libnet.so")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("cc", ["false", "no-such-compiler"])
def test_a_failed_export_leaves_the_earlier_files(cc, tmp_path):
    earlier = {tmp_path / name: name for name in ("libnet.so", "libnet.h")}
    for path, content in earlier.items():
        path.write_text(content)
    with pytest.raises(toolchain.ToolchainError, match=cc):
        negation().export_library(tmp_path / "libnet.so", cc=cc)
    assert {path: path.read_text() for path in tmp_path.iterdir()} == earlier


@pytest.fixture
def install(tmp_path, monkeypatch):
    """It makes programs, on a path that has no others."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    return lambda *names: [(tmp_path / name).touch(0o755) for name in names]


def test_a_missing_tool_says_what_to_install(install, tmp_path):
    with pytest.raises(tm.TVMError, match=r"(?s)needs a C compiler.*gcc or clang.*\[link\]"):
        negation().export_library(tmp_path / "libnet.so")
    with pytest.raises(tm.TVMError, match=r"(?s)C compiler.*gcc-riscv64-linux-gnu, or clang and"):
        toolchain.compiler_for("riscv64-unknown-linux-gnu", "a test")
    install("clang")
    with pytest.raises(tm.TVMError, match=r"(?s)needs a linker.*install clang and lld"):
        toolchain.compiler_for("arm64-apple-macosx11.0", "a test")


def test_a_cross_gcc_is_preferred_to_the_newest_clang(install):
    def found():
        command = toolchain.compiler_for("riscv64-unknown-linux-gnu", "a test")
        return [os.path.basename(word) for word in command if "/" in word]

    install("clang", "clang-9", "clang-19", "clang-format-22", "ld.lld-18")
    assert found() == ["clang-19", "ld.lld-18"]
    install("riscv64-linux-gnu-gcc")
    assert found() == ["riscv64-linux-gnu-gcc"]
    with pytest.raises(tm.TVMError, match="needs the compiler of Android's NDK"):
        toolchain.compiler_for("riscv64-unknown-linux-android", "a test")


def test_a_library_can_test_for_every_feature_of_a_target():
    for (family, _), probes in PROBES.items():
        assert probes.tests.keys() == cpus.FAMILIES[family].features.keys()


@pytest.mark.toolchain
@pytest.mark.parametrize("cpu", ["arm64-apple-macos -mattr=+i8mm", "x86_64-apple-macos"])
def test_libraries_for_macos_link_with_no_sdk(cpu, tmp_path):
    model, nm = (
        negation(f"llvm -mtriple={cpu}"),
        toolchain.llvm_tool("llvm-nm") or shutil.which("nm"),
    )
    model.export_library(tmp_path / "libnet.dylib")
    listed = subprocess.check_output([nm, "-gm", tmp_path / "libnet.dylib"], text=True).splitlines()
    names = ("create", "error", "free", "input", "output", "run", "set_threads")
    assert [x.split()[-1] for x in listed if "undefined" not in x] == [f"_net_{x}" for x in names]
    assert all(line.endswith("(from libSystem)") for line in listed if "undefined" in line)

    model.export_library(tmp_path / "libnet.a")
    options = ["-dynamiclib", "-nostdlib", "-Wl,-u,_net_run,-undefined,dynamic_lookup"]
    compiler = toolchain.compiler_for(model.code.triple, "a test")
    toolchain.run([*compiler, *options, "-o", "whole.dylib", "libnet.a"], cwd=tmp_path)
    lacking = subprocess.check_output([nm, "-u", tmp_path / "whole.dylib"], text=True)
    assert "_pthread_create" in lacking and "net" not in lacking
