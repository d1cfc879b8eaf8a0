"""Sources, saved files, exported libraries, and loading them."""

import dataclasses
import os
import subprocess
import sys

import numpy as np
import pytest
from support.loop_ir import loop, store

import tensormill as tm
from tensormill import tir
from tensormill.base.host import host_cpu
from tensormill.contrib import cc
from tensormill.runtime import library_file, load_module
from tensormill.tir import op
from tensormill.tir.stmt import make_prim_func

toolchain = pytest.mark.toolchain


def filling(value_of, target="llvm"):
    a = tir.decl_buffer([tir.Var("n", "int32")], "int32", name="A")
    body = loop(a.shape[0], lambda i: store(a, i, value_of(i)), tir.ForKind.PARALLEL)
    return tm.build(tm.IRModule({"fill": make_prim_func([a], body)}), target)


def filled(module):
    array = np.zeros(100, "int32")
    module["fill"](array)
    return array


@pytest.fixture(scope="module")
def built():
    return filling(lambda i: i * 3)


@pytest.fixture(scope="module")
def library(built, tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "fill.so"
    built.export_library(path)
    return path


def test_the_source_is_llvm_ir_or_assembly(built):
    assert "define" in built.get_source()
    assert built.get_source() == built.inspect_source("ll")
    assert ".text" in built.get_source("asm")
    with pytest.raises(tm.TVMError, match=r"cannot be written as 'c'\n.*'ll', 's'"):
        built.get_source("c")


def test_an_object_file_for_another_machine_needs_no_toolchain(tmp_path):
    filling(lambda i: i, "llvm -mtriple=aarch64-linux-gnu").save(tmp_path / "fill.o")
    content = (tmp_path / "fill.o").read_bytes()
    assert (content[:4], content[18]) == (b"\x7fELF", 183)  # ELF's number for aarch64
    with pytest.raises(tm.TVMError, match="compiled for aarch64"):
        load_module(tmp_path / "fill.o")


def test_a_host_of_another_architecture_is_refused():
    target = tm.target.Target("c -mtriple=x86_64-linux-gnu", "llvm -mtriple=aarch64-linux-gnu")
    with pytest.raises(tm.TVMError, match="its host is aarch64"):
        filling(lambda i: i, target)


def test_the_opt_level_is_honoured():
    plain, tuned = (filling(lambda i: i, f"llvm -opt-level={n}").get_source("s") for n in (0, 3))
    assert len(plain) > len(tuned)


@toolchain
@pytest.mark.parametrize("target", ["llvm", "c"])
def test_a_library_that_is_exported_again_loads_as_the_new_code(target, tmp_path):
    loaded = []
    for factor in (2, 5):
        filling(lambda i, factor=factor: i * factor, target).export_library(tmp_path / "fill.so")
        loaded.append(load_module(tmp_path / "fill.so"))
    assert [filled(module)[7] for module in loaded] == [14, 35]
    with pytest.raises(tm.TVMError, match="'A' must have dtype int32, not float64"):
        loaded[1]["fill"](np.zeros(3))


@toolchain
def test_a_library_runs_in_a_new_process_without_the_compiler(library):
    program = (
        "import sys, numpy, tensormill.runtime as r; a = numpy.zeros(4, 'int32');"
        "r.load_module(sys.argv[1])(a); print(a, 'tensormill.tir' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", program, library], text=True)
    assert output == "[0 3 6 9] False\n"


@toolchain
def test_libraries_share_one_thread_pool(tmp_path):
    counts = []
    for factor in (11, 12, 13):
        filling(lambda i, factor=factor: i * factor).export_library(tmp_path / "fill.so")
        assert filled(load_module(tmp_path / "fill.so", threads=3))[1] == factor
        counts.append(len(os.listdir("/proc/self/task")))
    assert counts[-1] <= counts[0]


@toolchain
@pytest.mark.parametrize(("target", "suffix"), [("llvm", "o"), ("llvm", "s"), ("c", "o")])
def test_a_saved_file_links_into_a_library(target, suffix, tmp_path):
    filling(lambda i: i + 1, target).save(tmp_path / f"fill.{suffix}")
    cc.create_shared(tmp_path / "fill.so", [tmp_path / f"fill.{suffix}"])
    np.testing.assert_array_equal(filled(load_module(tmp_path / "fill.so")), np.arange(1, 101))


@toolchain
@pytest.mark.parametrize("target", ["llvm", "c"])
def test_a_library_can_hold_the_c_functions_that_it_calls(target, tmp_path):
    (tmp_path / "cube.c").write_text("int cube(int x) { return FACTOR * x * x * x; }")
    module = filling(lambda i: op.call_extern("int32", "cube", i), target)
    module.export_library(tmp_path / "fill.so")
    with pytest.raises(tm.TVMError, match=r"cannot load .*fill.so: undefined symbol: cube"):
        load_module(tmp_path / "fill.so")
    link = cc.cross_compiler("cc", ["-DFACTOR=2"])
    module.export_library(tmp_path / "fill.so", link, addons=[tmp_path / "cube.c"])
    assert filled(load_module(tmp_path / "fill.so"))[3] == 54


@toolchain
def test_a_stripped_library_still_loads(library, tmp_path):
    subprocess.run(["strip", "-o", tmp_path / "small.so", library], check=True)
    assert filled(load_module(tmp_path / "small.so"))[2] == 6


def test_a_failed_export_leaves_the_earlier_file(built, tmp_path, monkeypatch):
    def write_half(output, inputs):
        with open(output, "w") as file:
            file.write("half")
        raise KeyboardInterrupt

    path = tmp_path / "fill.so"
    path.write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        built.export_library(path, write_half)
    with pytest.raises(tm.TVMError, match="the linker made no file"):
        built.export_library(path, lambda output, inputs: None)
    with pytest.raises(tm.TVMError, match="no argument 'flags'"):
        built.export_library(path, flags=[])
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(tm.TVMError, match=r"tensormill\[link\]"):
        built.export_library(path)
    assert (os.listdir(tmp_path), path.read_text()) == (["fill.so"], "earlier")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read .*x.so"),
        (b"", "is empty"),
        (b"int main() {}", "not a shared library"),
        (b"\x7fELF\x02\x01", "cut off"),
    ],
)
def test_a_file_that_is_no_library_is_refused(content, message, tmp_path):
    if content is not None:
        (tmp_path / "x.so").write_bytes(content)
    with pytest.raises(tm.TVMError, match=message):
        load_module(tmp_path / "x.so")


def test_a_foreign_library_is_refused():
    with pytest.raises(tm.TVMError, match="not exported by tensormill"):
        load_module(np.linalg._umath_linalg.__file__)


@toolchain
def test_a_damaged_library_is_refused(library, tmp_path):
    content = library.read_bytes()
    start = content.index(library_file.MAGIC)

    def flipped(at):
        return content[:at] + bytes([content[at] ^ 2]) + content[at + 1 :]

    for broken, message in [
        (content[: start + 100], "cut off"),
        (flipped(start + 50), "checksum"),
        (flipped(content.index(b"must have dtype")), "checksum"),
        (flipped(start + 16), "format version 3"),
    ]:
        (tmp_path / "x.so").write_bytes(broken)
        with pytest.raises(tm.TVMError, match=message):
            load_module(tmp_path / "x.so")


@toolchain
def test_a_library_for_another_cpu_or_release_is_refused(built, tmp_path, monkeypatch):
    absent = min(host_cpu().absent_features, default="warp-drive")
    needy = tm.runtime.Module(dataclasses.replace(built.code, features=(absent,)))
    needy.export_library(tmp_path / "x.so")
    with pytest.raises(tm.TVMError, match=f"lacks {absent}"):
        load_module(tmp_path / "x.so")
    monkeypatch.setattr("tensormill.runtime.native_code.ABI_VERSION", 0)
    built.export_library(tmp_path / "x.so")
    with pytest.raises(tm.TVMError, match="calling convention differs"):
        load_module(tmp_path / "x.so")


@toolchain
def test_a_loaded_module_has_no_source(library):
    assert load_module(library).type_key == "library"
    with pytest.raises(tm.TVMError, match="has no source"):
        load_module(library).get_source()


@toolchain
@pytest.mark.parametrize(("write", "name"), [("save", "fill.o"), ("export_library", "fill.tar")])
def test_object_files_are_linked_when_they_are_loaded(built, write, name, tmp_path):
    getattr(built, write)(tmp_path / name)
    np.testing.assert_array_equal(filled(load_module(tmp_path / name)), np.arange(100) * 3)


def test_a_damaged_archive_is_refused(built, tmp_path):
    built.export_library(path := tmp_path / "fill.tar")
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(tm.TVMError, match=r"fill\.tar is damaged"):
        load_module(path)


@toolchain
@pytest.mark.parametrize(
    ("triple", "name"), [("aarch64-linux-gnu", "fill.so"), ("x86_64-apple-macos", "fill.dylib")]
)
def test_a_library_for_another_machine_finds_its_linker(triple, name, tmp_path):
    filling(lambda i: i, f"llvm -mtriple={triple}").export_library(tmp_path / name)
    with pytest.raises(tm.TVMError, match=f"compiled for {triple.partition('-')[0]}"):
        load_module(tmp_path / name)


def test_a_target_with_no_system_has_no_shared_library(tmp_path):
    with pytest.raises(tm.TVMError, match=r"no shared libraries\n.*\.tar"):
        filling(lambda i: i, "llvm -mcpu=cortex-m4").export_library(tmp_path / "fill.so")
