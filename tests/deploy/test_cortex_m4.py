"""Object files for the Cortex-M4, and the example's firmware under QEMU."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.deployment import convolutional_network, transformer_block
from support.onnx_graphs import Graph, onnxruntime_outputs

import tensormill as tm
from tensormill.base import toolchain
from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.codegen.c.plain import array_text
from tensormill.deploy import c_api, library

EXAMPLE = Path(__file__).parents[2] / "examples" / "cortex_m4"
TARGET = "llvm -mcpu=cortex-m4"


def number(pattern, text):
    return int(re.search(rf"{pattern} +([\d,]+) bytes", text)[1].replace(",", ""))


def linked_bytes(link_map, name):
    """What the linker took from the file `name`: for flash, and for RAM."""
    rows = re.findall(
        rf"^ *(\w+) +\w+ +(\w+) +\d+ +\S*{name}:\(\.(?:text|rodata|bss)", link_map, re.M
    )
    sizes = [(int(address, 16) >= 0x20000000, int(size, 16)) for address, size in rows]
    return [sum(size for is_ram, size in sizes if is_ram == wanted) for wanted in (False, True)]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return tmp_path_factory.mktemp("firmware")


@pytest.mark.toolchain
@pytest.mark.parametrize("form", ["llvm", pytest.param("c", marks=pytest.mark.slow)])
def test_the_keyword_spotter_is_right_and_small(form, build):
    settings = [f"FORM={form}", f"BUILD={build}", f"PYTHON={sys.executable}"]
    done = subprocess.run(
        ["make", "-s", "-C", EXAMPLE, "run", *settings], stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600,
    )  # fmt: skip
    assert done.returncode == 0 and "agree with ONNX Runtime" in done.stdout, done.stdout
    assert number("RAM:", done.stdout) <= 32 * 1024 and number("flash:", done.stdout) <= 64 * 1024
    assert number("stack, as used:", done.stdout) <= 1024
    if form == "llvm":
        flash, ram = linked_bytes((build / form / "firmware.map").read_text(), "keywords.o")
        assert number("RAM", done.stdout) == pytest.approx(ram, abs=16)
        assert number("flash", done.stdout) == pytest.approx(flash, rel=0.02)  # strings merge


@pytest.mark.toolchain
@pytest.mark.parametrize("network", [convolutional_network, transformer_block])
def test_a_float32_network_needs_no_doubles_and_no_heap(network, tmp_path):
    tm.compile_model(network(3)[0], TARGET).export_library(path := tmp_path / "net.o")
    assert all(re.match("__aeabi_(mem|unwind)", x) for x in library.undefined([path.read_bytes()]))


@pytest.mark.toolchain
def test_what_the_firmware_must_bring_is_named(tmp_path):
    g = Graph()
    model = tm.compile_model(g.model(g.Exp(g.input("x", [4], "float64"))), TARGET)
    assert re.search(r"it calls .*\bexp\b", str(model.export_library(tmp_path / "libnet.a")))
    assert (tmp_path / "libnet.a").read_bytes().startswith(b"!<arch>")


def quantized_network(_):
    """Unsigned activations, with a residual sum, a pool and a concatenation between products."""
    g = Graph()

    def rounded(x):
        return g.DequantizeLinear(g.QuantizeLinear(x, 0.05, np.uint8(120)), 0.05, np.uint8(120))

    def convolution(x, *shape, **attributes):
        integers = g.random.integers(-127, 128, shape, dtype="int8")
        weights = g.DequantizeLinear(integers, np.float32(0.01 / np.prod(shape[1:]) ** 0.5))
        return rounded(g.Conv(x, weights, **attributes))

    x = convolution(rounded(g.input("x", [1, 3, 9, 9])), 6, 3, 3, 3, pads=[1] * 4)
    y = rounded(g.Add(x, convolution(x, 6, 3, 3, 3, pads=[2] * 4, dilations=[2, 2], group=2)))
    y = rounded(g.MaxPool(y, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4))
    y = rounded(g.Concat(y, convolution(x, 5, 6, 1, 1, strides=[2, 2]), axis=1))
    return g.model(y), {"x": g.normal(1, 3, 9, 9)}


PRINTER = """
#include "board.h"
#include "net.h"
%s
float sqrtf(float x) { __asm__("vsqrt.f32 %%0, %%0" : "+t"(x)); return x; }
float fabsf(float x) { return __builtin_fabsf(x); }
float copysignf(float x, float y) { return __builtin_copysignf(x, y); }

int main(void) {
  static net_tensor input, output;
  net_context *context;
  input.data = (void *)given, input.rank = net_input(0)->rank;
  for (int axis = 0; axis < input.rank; axis++) input.shape[axis] = net_input(0)->shape[axis];
  if (net_create(&context) || net_run(context, &input, &output)) return 1;
  for (int at = 0; at < %d; at++) print_number(((uint32_t *)output.data)[at]), print(" ");
  print("\\n");
  return 0;
}
"""


@pytest.mark.slow
@pytest.mark.toolchain
@pytest.mark.parametrize("target", [TARGET, "c"])
@pytest.mark.parametrize("network", [convolutional_network, transformer_block, quantized_network])
def test_other_networks_are_right_on_32_bits(network, target, tmp_path):
    proto, feeds = network(3)
    (expected,), (given,) = onnxruntime_outputs(proto, feeds), feeds.values()
    path = tmp_path if target == "c" else tmp_path / "net.o"
    files = tm.compile_model(proto, target).export_library(path, prefix="net").files
    (tmp_path / "main.c").write_text(PRINTER % ("".join(array_text("given", given)), expected.size))
    (tmp_path / "libc.c").write_text(c_api.part("freestanding.c"))
    toolchain.run([
        *toolchain.compiler_for("thumbv7em-none-eabihf", "a test"), "-mcpu=cortex-m4", "-O2",
        "-ffreestanding", "-nostdlib", "-I", EXAMPLE, "-T", EXAMPLE / "link.ld", "-o", "image",
        "main.c", "libc.c", EXAMPLE / "startup.c", *(x for x in files if x.suffix != ".h"),
    ], cwd=tmp_path)  # fmt: skip
    board = shlex.split("qemu-system-arm -M mps2-an386 -display none -semihosting -kernel image")
    done = subprocess.run(board, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    actual = np.array(done.stderr.splitlines()[0].split(), "uint32").view("float32")
    step = 0.051 if network is quantized_network else 1e-4
    np.testing.assert_allclose(actual.reshape(expected.shape), expected, rtol=0, atol=step)


def test_open_shapes_and_other_files_are_refused(tmp_path):
    g = Graph()
    model = tm.compile_model(g.model(g.Relu(g.input("x", ["n"]))), TARGET)
    with pytest.raises(UnsupportedError, match="--shape"):
        model.export_library(tmp_path / "net.o")
    with pytest.raises(InvalidValueError, match=r"ends in \.o or \.a"):
        model.export_library(tmp_path / "libnet.so")
    assert not list(tmp_path.iterdir())
