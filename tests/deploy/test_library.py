"""Exported libraries, called by C programs."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.deployment import (
    BAD_ARGUMENT,
    OUT_OF_MEMORY,
    RUN_FAILED,
    WRONG_CPU,
    Failure,
    assert_runs_right,
    build_driver,
    convolutional_network,
    run_driver,
)
from support.looping_model import WRONG_INDEX, looping_feeds, looping_model
from support.onnx_graphs import Graph, assert_same, onnxruntime_outputs

import tensormill as tm
from tensormill.base import toolchain
from tensormill.base.host import host_cpu

pytestmark = pytest.mark.toolchain
on_x86 = pytest.mark.skipif("x86_64" not in host_cpu().triple, reason="it emulates this machine")

ROOT = Path(__file__).parent.parent.parent
API = {"input", "output", "create", "free", "set_threads", "run", "error"}
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def compile_c(folder, source, *options):
    (folder / "main.c").write_text(source)
    command = [*toolchain.compiler("a test"), *STRICT, "-o", "main", "main.c", *options]
    toolchain.run([*command, f"-Wl,-rpath,{folder}", "-lm", "-pthread"], cwd=folder)
    return folder / "main"


def product(scale, target="llvm"):
    """Its kernels are the same for every `scale`, and large enough for threads."""
    g = Graph()
    weights = np.full((256, 256), scale, "float32")
    return tm.compile_model(g.model(g.MatMul(g.input("x", ["n", 256]), weights)), target)


@pytest.fixture(scope="module")
def looping(tmp_path_factory):
    """The ONNX model, the compiled one, and a library of it."""
    proto, library = looping_model(), tmp_path_factory.mktemp("looping") / "libnet.so"
    model = tm.compile_model(proto, f"llvm -mtriple={host_cpu().triple}")  # Valgrind lacks AVX-512
    model.export_library(library)
    return proto, model, library


@pytest.mark.parametrize("name", ["libnet.so", "libnet.a", "net.o"])
def test_each_kind_of_library_gives_the_right_values(name, tmp_path):
    proto, feeds = convolutional_network()
    tm.compile_model(proto).save(tmp_path / "net.mill")
    model = tm.load_model(tmp_path / "net.mill")
    model.export_library(tmp_path / name)
    others = ({"image": np.tile(feeds["image"], (n, 1, 1, 1))} for n in (9, 1))
    assert_runs_right([build_driver(tmp_path / name), 3], model, proto, feeds, *others)


def test_a_library_exports_only_its_api_and_needs_only_the_c_library(looping):
    library = looping[2]
    exported = output_of("nm", "-D", "--defined-only", "--format=just-symbols", library).split()
    assert set(exported) == {f"net_{name}" for name in API}
    needed = re.findall(r"NEEDED +lib(\w+)\.so", output_of("objdump", "-p", library))
    assert "c" in needed and set(needed) <= {"c", "m", "pthread"}
    address, kind = re.search(
        r"(\w+) (\w) net.tensormill_weights", output_of("nm", library)
    ).groups()
    assert (int(address, 16) % 64, kind) == (0, "r")


@pytest.mark.parametrize("checker", ["valgrind", "AddressSanitizer"])
def test_control_flow_and_failures_leave_the_memory_clean(looping, checker, tmp_path):
    proto, model, _ = looping
    if checker == "valgrind":
        cc, before = [], ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full"]
        before += ["--errors-for-leak-kinds=all"]
    else:
        cc, before = ["-fsanitize=address"], []
    model.export_library(tmp_path / "net.o", cc=" ".join([*toolchain.compiler("a test"), *cc]))
    command = [*before, build_driver(tmp_path / "net.o", options=cc), 2]
    all_feeds = [looping_feeds(5, 3), WRONG_INDEX, looping_feeds(40, 0), looping_feeds(2, 4)]
    for feeds, result in zip(all_feeds, run_driver(command, model, *all_feeds), strict=True):
        if feeds is WRONG_INDEX:
            assert result.status == RUN_FAILED
            continue
        for actual, expected in zip(result, onnxruntime_outputs(proto, feeds), strict=True):
            assert_same(actual, expected)


def test_failures_have_the_messages_of_python(looping):
    _, model, library = looping
    good = looping_feeds(5, 3)
    cases = [
        (WRONG_INDEX, RUN_FAILED),
        ({**good, "x": np.zeros((5, 3), "float32")}, BAD_ARGUMENT),
        ({**good, "x": np.zeros(4, "float32")}, BAD_ARGUMENT),
        ({**good, "ids": np.zeros(6, "int64")}, BAD_ARGUMENT),
        ({**good, "ids": np.full(5, -(2**63))}, RUN_FAILED),
        ({**good, "size": np.array([2**45])}, OUT_OF_MEMORY),
    ]
    *failures, last = run_driver([build_driver(library)], model, *(x for x, _ in cases), good)
    for (feeds, status), failure in zip(cases, failures, strict=True):
        with pytest.raises(tm.TVMError) as raised:
            model.run(feeds)
        assert failure == Failure(status, str(raised.value))
    for actual, expected in zip(last, model.run(good).values(), strict=True):
        np.testing.assert_array_equal(actual, expected)


TWO_MODELS = r"""
#include <pthread.h>
#include <stdio.h>
#include "libone.h"
#include "libtwo.h"
#define RUNS(p) static void *p(void *wrong) { \
    static float x[4][64][256]; \
    float (*own)[256] = x[*(int *)wrong], value = (float)(*(int *)wrong + 1); \
    p##_context *context; \
    p##_tensor input = {own, 2, {64, 256}}, output = {0}; \
    *(int *)wrong = p##_create(&context) || p##_set_threads(context, 2); \
    for (int row = 0; row < 64; row++) own[row][row] = value; \
    for (int round = 0; round < 50; round++) { \
      *(int *)wrong += p##_run(context, &input, &output); \
      for (int at = 0; at < 64 * 256; at++) \
        *(int *)wrong += ((float *)output.data)[at] != value * p##_scale; \
    } \
    p##_free(context); \
    return NULL; \
  }
enum { one_scale = 1, two_scale = 2 };
RUNS(one)
RUNS(two)
int main(void) {
  pthread_t threads[4];
  int wrong[] = {0, 1, 2, 3};
  for (int at = 0; at < 4; at++) pthread_create(threads + at, NULL, at % 2 ? one : two, wrong + at);
  for (int at = 0; at < 4; at++) pthread_join(threads[at], NULL), printf("%d ", wrong[at]);
}
"""


@pytest.mark.parametrize("suffix", [".so", ".a", ".o"])
def test_two_models_with_the_same_kernels_run_at_once_in_one_program(suffix, tmp_path):
    models = {f"libone{suffix}": product(1), f"libtwo{suffix}": product(2)}
    assert len({tuple(model.code.objects[1:]) for model in models.values()}) == 1
    for name, model in models.items():
        model.export_library(tmp_path / name)
    assert output_of(compile_c(tmp_path, TWO_MODELS, *models)) == "0 0 0 0 "


UNLOADING = r"""
#define _POSIX_C_SOURCE 200809L
#include <dirent.h>
#include <dlfcn.h>
#include <stdio.h>
#include <time.h>
#include "libnet.h"
static int threads(void) {
  int count = -2;
  DIR *folder = opendir("/proc/self/task");
  while (readdir(folder)) count++;
  closedir(folder);
  return count;
}
int main(void) {
  static float x[256][256];
  for (int round = 0; round < 3; round++) {
    void *library = dlopen("./libnet.so", RTLD_NOW);
    int (*create)(net_context **), (*set_threads)(net_context *, int);
    int (*run)(net_context *, const net_tensor *, net_tensor *);
    *(void **)&create = dlsym(library, "net_create");
    *(void **)&set_threads = dlsym(library, "net_set_threads");
    *(void **)&run = dlsym(library, "net_run");
    net_context *context;
    net_tensor input = {x, 2, {256, 256}}, output = {0};
    if (create(&context) || set_threads(context, 3) || run(context, &input, &output)) return 1;
    struct timespec pause = {0, 10000000};
    if (round) nanosleep(&pause, NULL); /* the workers fall asleep */
    printf("%d ", threads());
    dlclose(library);
    for (int tries = 0; threads() > 1 && tries < 500; tries++) nanosleep(&pause, NULL);
    printf("%d %d, ", threads(), dlopen("./libnet.so", RTLD_NOW | RTLD_NOLOAD) != NULL);
  }
}
"""


def test_unloading_a_library_ends_its_threads(tmp_path):
    product(1).export_library(tmp_path / "libnet.so")
    assert output_of(compile_c(tmp_path, UNLOADING, "-ldl"), cwd=tmp_path) == "3 1 0, " * 3


def test_names_stay_text(tmp_path):
    name, dimension = 'a"b\\c*/ d/* ??/\n#error {0} %s $x net_run é', '*/ n\n"${net_x}'
    g = Graph()
    model = tm.compile_model(g.model(g.Neg(g.input(name, [dimension, 2]))))
    model.export_library(tmp_path / "lib my-net.v2.a", prefix="mine", cc="cc -Wall -Wextra -Werror")
    source = r"""
    #include <stdio.h>
    #include "lib my-net.v2.h"
    int main(void) {
      mine_context *context;
      float x[3] = {0};
      mine_tensor input = {x, 2, {1, 3}}, output = {0};
      if (mine_create(&context)) return 1;
      if (mine_run(context, &input, &output) != MINE_BAD_ARGUMENT) return 1;
      printf("%s|%s|%s", mine_input(0)->name, mine_input(0)->dimensions[0], mine_error(context));
    }
    """
    message = f"dimension 1 of {name!r} must have size 2, not 3"
    printed = output_of(compile_c(tmp_path, source, "lib my-net.v2.a"), encoding="utf-8")
    assert printed == f"{name}|{model.inputs[0].shape[0]}|{message}"


@on_x86
@pytest.mark.parametrize(
    ("level", "cpu", "lacking"),
    [("v2", "core2duo", "sse4.1"), ("v3", "Nehalem", "movbe"), ("v3", "max,-xsave", "avx"),
     ("v4", "max", "avx512f"), ("v3", "max", None)],
)  # fmt: skip
def test_a_library_refuses_a_cpu_that_lacks_its_features(level, cpu, lacking, tmp_path):
    model = product(1, f"llvm -mcpu=x86-64-{level}")
    model.export_library(tmp_path / "libnet.so")
    command = ["qemu-x86_64", "-cpu", cpu, build_driver(tmp_path / "libnet.so")]
    (result,) = run_driver(command, model, {"x": np.ones((1, 256), "float32")})
    if lacking:
        message = f"the code was compiled for another CPU: this one lacks {lacking}"
        assert result == Failure(WRONG_CPU, message)
    else:
        np.testing.assert_array_equal(result, np.full((1, 1, 256), 256))


@on_x86
@pytest.mark.slow
def test_a_mill_file_refuses_a_cpu_that_lacks_its_features(tmp_path):
    product(1, "llvm -mcpu=x86-64-v3").save(tmp_path / "net.mill")
    program = (
        "import sys, tensormill as tm\n"
        "try: tm.load_model(sys.argv[1])\n"
        "except tm.TVMError as error: print(error)"
    )
    command = "qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", program
    assert "this one lacks avx, avx2, bmi" in output_of(*command, tmp_path / "net.mill")


def test_the_example_builds_and_prints_the_right_classes(tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "c_program", tmp_path / "example")
    onnx.save(proto := convolutional_network()[0], folder / "small.onnx")
    settings = f"PYTHON={sys.executable}", "MODEL=small.onnx"
    printed = output_of("make", "model.onnx", "run", *settings, cwd=folder)
    onnx.checker.check_model(folder / "model.onnx")
    pixels = (np.arange(3 * 3 * 12 * 12) % 251 / 125 - 1).astype("float32").reshape(3, 3, 12, 12)
    (scores,) = onnxruntime_outputs(proto, {"image": pixels})
    found = np.array(re.findall(r"class (\d+), score (\S+)", printed), float)
    np.testing.assert_allclose(found.T, [scores.argmax(1), scores.max(1)], atol=1e-4)
