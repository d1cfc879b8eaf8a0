import sys

import numpy as np
import onnx
import pytest
from support.onnx_graphs import Graph

from tensormill.cli import main


@pytest.fixture
def x():
    return np.random.default_rng(0).standard_normal((2, 5), "float32")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys, x):
    """Runs the command line in a folder with m.onnx and in.npz; gives status, stdout and stderr."""
    g = Graph()
    proto = g.model(g.Relu(g.input("x", ["batch", 5])))
    proto.graph.node[0].output[0] = proto.graph.output[0].name = "file"  # a keyword of np.savez
    monkeypatch.chdir(tmp_path)
    onnx.save(proto, "m.onnx")
    np.savez("in.npz", x=x)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["tensormill", *line.split()])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return run
