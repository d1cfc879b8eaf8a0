import random
from dataclasses import replace

import numpy as np
import pytest
from support.gpus import require
from support.planted_faults import faulty_kernel

from fuzz.fuzzer import Wrong
from fuzz.graphs import FUZZER, GraphFuzzer
from fuzz.graphs.builder import Builder
from fuzz.graphs.graph import Graph
from tensormill import tir


def graph_of(build, x):
    g = Builder(Graph(opset=18, runs=1, target="llvm"), random.Random(0))
    g.graph.outputs = [build(g, g.leaf([x], input_share=1)).name]
    return g.graph


class Answering(GraphFuzzer):
    """Judges a given answer, in place of the compiler's."""

    def __init__(self, answer):
        self.answer = answer

    def results(self, graph):
        return [{graph.outputs[0]: self.answer}]


@pytest.mark.thinned
@pytest.mark.parametrize("seed", range(8))
def test_a_random_graph_is_right(seed):
    graph = FUZZER.generate(seed)
    if graph.target == "opencl":
        require("opencl")
    assert FUZZER.check(graph) == f"{graph.target}: right"


def test_a_seed_always_gives_the_same_graph():
    for seed in range(10):
        assert FUZZER.generate(seed).proto() == FUZZER.generate(seed).proto()


def test_a_planted_fault_is_found_and_shrunk_to_its_node():
    def is_faulty(graph):
        try:
            with faulty_kernel("tanh", lambda value: value * tir.const(1.0001, value.dtype)):
                FUZZER.check(graph)
        except Wrong:
            return True
        return False

    x = np.linspace(-2, 2, 12, dtype="float32").reshape(3, 4)
    graph = graph_of(lambda g, x: g.Transpose(g.Tanh(g.Neg(g.Abs(x)))), x)
    assert not is_faulty(replace(graph, outputs=graph.nodes[1].outputs, nodes=graph.nodes[:2]))
    assert is_faulty(graph)
    while smaller := next(filter(is_faulty, FUZZER.smaller(graph)), None):
        graph = smaller
    assert [node.kind for node in graph.nodes] == ["Tanh"]


def test_only_an_element_on_an_edge_may_cross_it():
    graph = graph_of(lambda g, x: g.Floor(g.Exp(x)), np.float32([0, 0.4]))
    assert Answering(np.float32([0, 1])).check(graph) == "llvm: right"
    with pytest.raises(Wrong, match="wrong values"):
        Answering(np.float32([1, 0])).check(graph)


@pytest.mark.parametrize(
    "answer",
    [np.float32([1.0000001, np.nan]), np.float32([1, 0]), np.float64([1, np.nan])],
    ids=["rounded", "no NaN", "wider"],
)
def test_a_copy_must_be_exact(answer):
    with pytest.raises(Wrong):
        Answering(answer).check(graph_of(lambda g, x: g.Transpose(x), np.float32([1, np.nan])))
