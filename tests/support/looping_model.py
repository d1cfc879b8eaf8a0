"""A model with a loop, a branch, an index that may be wrong, and shapes that depend on data."""

import numpy as np

from support.onnx_graphs import Graph, type_of


def looping_model():
    g = Graph()
    x, ids = g.input("x", ["n", 4]), g.input("ids", ["n"], "int64")
    rounds, size = g.input("rounds", [], "int64"), g.input("size", [1], "int64")

    def step(round, goes_on, total):
        grown = g.Add(total, g.Gather(g.Neg(total), g.Mul(ids, round)))
        return g.Identity(goes_on), g.Add(grown, x), g.ReduceSum(grown, keepdims=0)

    body = g.body(step, round=type_of("int64", []), goes_on=type_of("bool", []), total="float32")
    total, sums = g.Loop(rounds, np.array(True), x, body=body, outputs=2)
    chosen = g.If(
        g.Greater(rounds, np.array(3)),
        then_branch=g.body(lambda: [g.Concat(total, x, axis=0)]),
        else_branch=g.body(lambda: [g.Identity(x)]),
    )
    found = g.NonZero(g.Greater(x, 0.0))
    return g.model(g.Relu(x), total, sums, chosen, found, g.Expand(1.0, size))


def looping_feeds(rows, rounds):
    ids = np.arange(rows) * (rows - 1) // (rows * max(rounds - 1, 1))
    x = np.random.default_rng(rows).standard_normal((rows, 4), "float32")
    return {"x": x, "ids": ids, "rounds": np.array(rounds), "size": np.array([rounds])}


# The third round fails, when the loop holds boxes.
WRONG_INDEX = {**looping_feeds(5, 4), "ids": np.full(5, 3)}
