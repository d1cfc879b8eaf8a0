"""Writes a small file of each stored format, into a folder named for this release.

    cd tests/reliability/stored && PYTHONPATH=../.. python - < make.py

Run it on x86-64 Linux whenever a format changes. Files that are there are never made again.
Given as a file, the script would leave its path in the origins of the kernels.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import onnx.parser
from support import checkpoints, talkers

import tensormill as tm
from tensormill import ir, meta_schedule, runtime, te, tir
from tensormill.classic import autotvm, relay
from tensormill.script import from_source

BASELINE = "llvm -mtriple=x86_64-linux-gnu -mcpu=x86-64 -num-cores=2"
NETWORK = """
    <ir_version: 10, opset_import: ["" : 18]>
    network (float[n, 3] x) => (float[n, 2] y) <float[3, 2] w = {1, 2, 3, 4, 5, -6}> {
        product = MatMul(x, w)
        y = Relu(product)
    }
"""
MODULE = """
@I.ir_module
class Module:
    @T.prim_func
    def twice(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
        for i in T.parallel(4):
            B[i] = A[i] * T.float32(2)

    @R.function
    def main(x: R.Tensor((4,), "float32"), adds: R.Tensor((), "bool")):
        y = R.call_tir(Module.twice, (x,), out_sinfo=R.Tensor((4,), "float32"))
        if adds:
            z = R.add(y, R.const([1, 2, 4, 8], "float32"))
        else:
            z = R.negative(y)
        return (z, R.sum(z, axis=[0]))
"""


def models(folder):
    network = onnx.parser.parse_model(NETWORK)
    tm.compile_model(network, BASELINE).save(folder / "model.mill")
    tm.compile_model(network, "opencl").save(folder / "opencl.mill")


def language_model(folder):
    sizes = {"vocab_size": 80, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config, tokens = checkpoints.TINY | sizes, [1, 20, 30]
    weights = checkpoints.random_weights(config)
    with tempfile.TemporaryDirectory() as source:
        checkpoints.write_checkpoint(Path(source), weights, **sizes)
        for name, text in talkers.text_files("metaspace").items():
            Path(source, name).write_text(text)
        tm.load_llm(source, BASELINE).save(folder / "language_model.mill")
    for _ in range(6):
        tokens.append(int(checkpoints.reference_logits(weights, tokens, config)[-1].argmax()))
    by_numpy = {"prompt": tokens[:3], "answer": tokens[3:]}
    (folder / "language_model.json").write_text(json.dumps(by_numpy) + "\n")


def libraries(folder):
    built = tm.compile(from_source(MODULE), BASELINE)
    built.export_library(folder / "library.so")
    built.export_library(folder / "objects.tar")
    x = relay.var("x", shape=(4,))
    graph = relay.Function([x], x + relay.const(np.array([1, 2, 4, 8], "float32")))
    relay.build(graph, BASELINE).export_library(folder / "graph_executor.so")


def data(folder):
    (folder / "module.json").write_text(ir.save_json(from_source(MODULE)))
    arrays = {"weight": np.arange(6, dtype="float16").reshape(2, 3), "größe": np.array(-7)}
    runtime.save_param_dict_to_file(arrays, folder / "weights.params")


def row_sums():
    a, k = te.placeholder((4, 8), name="A"), te.reduce_axis((0, 8), "k")
    return a, te.compute((4,), lambda i: te.sum(a[i, k], k), "sums")


@autotvm.template("stored/row_sums")
def template():
    a, sums = row_sums()
    schedule, config = te.create_schedule(sums.op), autotvm.get_config()
    config.define_split("tile", sums.op.reduce_axis[0], policy="candidate", candidate=[[-1, 4]])
    config["tile"].apply(schedule, sums, sums.op.reduce_axis[0])
    return schedule, [a, sums]


def tuning(folder):
    sch = tir.Schedule(func := te.create_prim_func(row_sums()))
    _, columns = sch.get_loops(sch.get_block("sums"))
    sch.split(columns, sch.sample_perfect_tile(columns, 2, decision=[2, 4]))
    database = meta_schedule.database.JSONDatabase(*[folder / "database.jsonl"] * 2)
    workload = database.commit_workload(func)
    record = meta_schedule.database.TuningRecord(sch.trace, workload, [0.25], BASELINE)
    database.commit_tuning_record(record)
    database.commit_choice("question", tm.target.Target(BASELINE), 2)
    autotvm.tuner.GridSearchTuner(autotvm.task.create("stored/row_sums", (), BASELINE)).tune(
        n_trial=1,
        measure_option=autotvm.measure_option("local", "local"),
        callbacks=[autotvm.callback.log_to_file(str(folder / "autotvm.jsonl"))],
    )


if __name__ == "__main__":
    release = Path(tm.__version__)
    release.mkdir()
    for write in (models, language_model, libraries, data, tuning):
        write(release)
